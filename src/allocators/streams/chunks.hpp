// The storages of one stream, and the position that bumps through them. Not thread-safe.
//
// The chunks in use come first, in the order of their use, and the rest are *spare*. So work that
// repeats finds its chunks in the order that it needs them. Sizes are multiples of the alignment.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/invariant.hpp"
#include "base/poison.hpp"
#include "tenure/storage.hpp"

namespace tenure::scratch {

struct Chunk {
  Chunk(Storage memory, std::size_t alignment) noexcept
      : storage(std::move(memory)),
        begin(align_up(storage.address(), alignment)),
        end(std::max(begin, align_down(storage.address() + storage.size(), alignment))) {}

  Storage storage;
  Address begin;
  Address end;
};

class Chunks {
 public:
  struct Position {
    std::size_t in_use = 0;
    Address next = 0;  // in the last chunk in use
  };

  explicit Chunks(Poison poison) noexcept : poison_(poison) {}

  Position position() const noexcept { return position_; }
  std::size_t reserved() const noexcept { return reserved_; }
  bool has_spare() const noexcept { return position_.in_use < chunks_.size(); }

  // In the chunk being used.
  std::size_t room() const noexcept {
    return position_.in_use == 0 ? 0 : chunks_[position_.in_use - 1].end - position_.next;
  }

  bool can_take(std::size_t size) const noexcept {
    return size <= room() || find_spare(size) != chunks_.size();
  }

  std::size_t spare_bytes() const noexcept {
    std::size_t bytes = 0;
    for (std::size_t i = position_.in_use; i < chunks_.size(); ++i) {
      bytes += chunks_[i].storage.size();
    }
    return bytes;
  }

  // There is `room` for it.
  Address bump(std::size_t size) noexcept {
    return std::exchange(position_.next, position_.next + size);
  }

  // It `can_take` that.
  Address take(std::size_t size) noexcept {
    if (size > room()) {
      Chunk& chunk = chunks_[position_.in_use];
      if (const std::size_t found = find_spare(size); found != position_.in_use) {
        std::swap(chunk, chunks_[found]);
      }
      position_ = {position_.in_use + 1, chunk.begin};
    }
    return bump(size);
  }

  void rewind(Position to) noexcept {
    for (std::size_t i = std::max<std::size_t>(to.in_use, 1); i <= position_.in_use; ++i) {
      const Address from = i == to.in_use ? to.next : chunks_[i - 1].begin;
      poison_.apply(from, (i == position_.in_use ? position_.next : chunks_[i - 1].end) - from);
    }
    position_ = to;
  }

  // After this, one `add` cannot fail.
  void prepare() {
    if (chunks_.size() == chunks_.capacity()) {
      chunks_.reserve(2 * chunks_.size() + 2);
    }
  }

  void add(Chunk chunk) noexcept {
    reserved_ += chunk.storage.size();
    chunks_.push_back(std::move(chunk));
  }

  // Returns its size.
  std::size_t release_spare() noexcept {
    const Region region = chunks_.back().storage.region();
    poison_.lift(region.address, region.size);
    chunks_.pop_back();
    reserved_ -= region.size;
    return region.size;
  }

  // Returns the bytes that the position has gone past.
  std::size_t check() const {
    invariant(position_.in_use <= chunks_.size(), "the chunks in use exist");
    std::size_t reserved = spare_bytes();
    std::size_t passed = 0;
    for (std::size_t i = 0; i < position_.in_use; ++i) {
      const Chunk& chunk = chunks_[i];
      const Address end = i + 1 == position_.in_use ? position_.next : chunk.end;
      invariant(chunk.begin < end && end <= chunk.end, "a chunk in use holds something");
      reserved += chunk.storage.size();
      passed += end - chunk.begin;
    }
    invariant(reserved == reserved_, "the reserved bytes are those of the chunks");
    return passed;
  }

 private:
  std::size_t find_spare(std::size_t size) const noexcept {
    std::size_t i = position_.in_use;
    while (i < chunks_.size() && chunks_[i].end - chunks_[i].begin < size) {
      ++i;
    }
    return i;
  }

  Position position_;
  std::vector<Chunk> chunks_;
  std::size_t reserved_ = 0;
  Poison poison_;
};

}  // namespace tenure::scratch
