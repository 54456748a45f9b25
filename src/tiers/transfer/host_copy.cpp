#include "tiers/transfer/host_copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tenure::transfer {
namespace {

void copy_cached(const CopyPiece& piece) noexcept {
  if (piece.size != 0) {
    std::memcpy(reinterpret_cast<void*>(piece.to), reinterpret_cast<const void*>(piece.from),
                piece.size);
  }
}

#if defined(__x86_64__)

// The processor cannot guess where the next piece lies, and a small one is over before its own
// prefetching has begun. So each piece is copied a few pieces late, while the newest is prefetched.
class StreamingCopy {
 public:
  void add(CopyPiece rest) noexcept {
    while (rest.size != 0) {
      const std::size_t size = std::min(rest.size, longest_piece - rest.to % line);
      advance({rest.to, rest.from, size});
      rest = {rest.to + size, rest.from + size, rest.size - size};
    }
  }

  void finish() noexcept {
    for (std::size_t i = 0; i < waiting_.size(); ++i) {
      advance({});
    }
    _mm_sfence();
  }

 private:
  static constexpr std::size_t line = 64;
  static constexpr std::size_t longest_piece = KiB;  // so that the waiting ones fit in the L1 cache

  static void prefetch(Address address) noexcept {
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }

  // Only whole lines can be streamed. The target's other lines have to be read.
  [[gnu::target("avx2")]] void advance(const CopyPiece& newest) noexcept {
    const CopyPiece piece = std::exchange(waiting_[count_++ % waiting_.size()], newest);
    if (newest.size != 0) {
      for (const Address edge : {newest.to, newest.to + newest.size}) {
        if (edge % line != 0) {
          prefetch(edge);
        }
      }
    }
    Address ahead = align_down(newest.from, line);
    const Address ahead_end = newest.from + newest.size;
    std::size_t done = std::min(piece.size, align_up(piece.to, line) - piece.to);
    copy_cached({piece.to, piece.from, done});
    for (; done + line <= piece.size; done += line, ahead += line) {
      if (ahead < ahead_end) {
        prefetch(ahead);
      }
      auto* to = reinterpret_cast<__m256i*>(piece.to + done);
      const auto* from = reinterpret_cast<const __m256i*>(piece.from + done);
      _mm256_stream_si256(to, _mm256_loadu_si256(from));
      _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
    }
    for (; ahead < ahead_end; ahead += line) {
      prefetch(ahead);
    }
    copy_cached({piece.to + done, piece.from + done, piece.size - done});
  }

  std::array<CopyPiece, 8> waiting_{};
  std::size_t count_ = 0;
};

#endif

}  // namespace

void copy_on_host(const CopyBatch& batch, [[maybe_unused]] bool bypass_cache) noexcept {
#if defined(__x86_64__)
  if (bypass_cache && __builtin_cpu_supports("avx2")) {
    StreamingCopy streaming;
    batch.for_each_piece([&](const CopyPiece& piece) { streaming.add(piece); });
    streaming.finish();
    return;
  }
#endif
  batch.for_each_piece(copy_cached);
}

}  // namespace tenure::transfer
