#include "tiers/transfer/host_copy.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tenure::transfer {
namespace {

void copy_cached(const CopyPiece& piece) noexcept {
  std::memcpy(reinterpret_cast<void*>(piece.to), reinterpret_cast<const void*>(piece.from),
              piece.size);
}

#if defined(__x86_64__)

constexpr std::size_t cache_line = 64;

void stream_line(Address to, Address from) noexcept {
  for (int i = 0; i < 4; ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
  }
}

void copy_streaming(const CopyPiece& piece) noexcept {
  const std::size_t head = std::min(piece.size, align_up(piece.to, cache_line) - piece.to);
  copy_cached({piece.to, piece.from, head});
  std::size_t done = head;
  for (; done + cache_line <= piece.size; done += cache_line) {
    stream_line(piece.to + done, piece.from + done);
  }
  copy_cached({piece.to + done, piece.from + done, piece.size - done});
}

#endif

}  // namespace

void copy_on_host(const CopyBatch& batch, [[maybe_unused]] bool bypass_cache) noexcept {
#if defined(__x86_64__)
  if (bypass_cache) {
    batch.for_each_piece(copy_streaming);
    _mm_sfence();
    return;
  }
#endif
  batch.for_each_piece(copy_cached);
}

}  // namespace tenure::transfer
