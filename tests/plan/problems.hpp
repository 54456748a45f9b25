// Planning problems for tests, and checks that share nothing with the product.
#pragma once

#include <algorithm>
#include <vector>

#include "support/random.hpp"
#include "tenure/plan.hpp"

namespace tenure::test {

using Lifetimes = std::vector<Lifetime>;

inline constexpr std::chrono::hours no_hurry{1};

inline bool collide(const Lifetime& a, const Lifetime& b) {
  return std::max(a.lower, b.lower) < std::min(a.upper, b.upper) &&
         std::max(*a.offset, *b.offset) < std::min(*a.offset + a.size, *b.offset + b.size);
}

inline bool any_collide(const Lifetimes& buffers) {
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (collide(buffers[i], buffers[j])) {
        return true;
      }
    }
  }
  return false;
}

// Cuts `height` bytes into about `count` buffers that leave no hole, so the optimum is known: at
// each moment a few neighbours end, and their bytes are divided anew.
inline Lifetimes perfect_packing(Random& random, std::size_t count, std::size_t height) {
  Lifetimes done;
  Lifetimes live{{.lower = -1, .size = height}};
  std::int64_t now = 0;
  for (; done.size() + live.size() <= count; ++now) {
    const std::size_t first = random.below(live.size());
    const auto begin = live.begin() + static_cast<std::ptrdiff_t>(first);
    const std::size_t ending = std::min(1 + random.below(3), live.size() - first);
    const auto end = begin + static_cast<std::ptrdiff_t>(ending);
    std::size_t room = 0;
    for (auto buffer = begin; buffer != end; ++buffer) {
      done.push_back({buffer->lower, now, buffer->size});
      room += buffer->size;
    }
    auto at = live.erase(begin, end);
    for (std::size_t left = now == 0 ? 4 : 1 + random.below(3); room > 0; --left) {
      const std::size_t size = left == 1 ? room : 1 + random.below(room);
      at = live.insert(at, {.lower = now, .size = size});
      room -= size;
    }
  }
  for (const Lifetime& buffer : live) {
    done.push_back({buffer.lower, now, buffer.size});
  }
  done.erase(done.begin());
  return done;
}

// Cuts a square of 1,024 in two, across time or across bytes, and so on with the pieces, the large
// ones first. So they fit in 1,024.
inline Lifetimes cut_square(Random& random, std::size_t count) {
  Lifetimes pieces{{0, 1024, 1024}};
  while (pieces.size() < count) {
    Lifetime& piece = pieces[random.below(pieces.size())];
    const auto duration = static_cast<std::size_t>(piece.upper - piece.lower);
    if (duration < 2 || piece.size < 2 || random.below(50'000) > duration * piece.size) {
      continue;
    }
    Lifetime other = piece;
    if (random.one_in(2)) {
      other.size = 1 + random.below(piece.size - 1);
      piece.size -= other.size;
    } else {
      other.lower += 1 + static_cast<std::int64_t>(random.below(duration - 1));
      piece.upper = other.lower;
    }
    pieces.push_back(other);
  }
  return pieces;
}

}  // namespace tenure::test
