// Ghost entries, as in ARC: a little metadata on evicted blocks, found by a fingerprint of their
// ids. The oldest are forgotten. A wrong answer costs at most a poor eviction. Not thread-safe.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/table_vector.hpp"

namespace tenure {

class Ghosts {
 public:
  struct Ghost {
    std::uint32_t epoch = 0;  // of its last use; the low bits
    std::uint16_t fingerprint = 0;
    std::uint8_t kind = 0;
    std::uint8_t uses = 0;  // 0 in an empty entry
  };

  std::size_t size() const noexcept { return buckets_.size() * Bucket{}.size(); }

  // It remembers nothing from before this.
  void resize(std::size_t count) { buckets_ = TableVector<Bucket>(count / Bucket{}.size() + 1); }

  void add(std::uint64_t hash, Ghost ghost) noexcept {
    if (buckets_.empty()) {
      return;
    }
    Bucket& bucket = bucket_of(hash);
    ghost.fingerprint = static_cast<std::uint16_t>(hash);
    *std::min_element(bucket.begin(), bucket.end(), [](const Ghost& a, const Ghost& b) {
      return std::pair(a.uses != 0, a.epoch) < std::pair(b.uses != 0, b.epoch);
    }) = ghost;
  }

  void warm(std::uint64_t hash) noexcept {
    if (!buckets_.empty()) {
      __builtin_prefetch(&bucket_of(hash));
    }
  }

  // Null if it is not remembered.
  Ghost* find(std::uint64_t hash) noexcept {
    if (!buckets_.empty()) {
      for (Ghost& ghost : bucket_of(hash)) {
        if (ghost.uses != 0 && ghost.fingerprint == static_cast<std::uint16_t>(hash)) {
          return &ghost;
        }
      }
    }
    return nullptr;
  }

 private:
  using Bucket = std::array<Ghost, 4>;

  Bucket& bucket_of(std::uint64_t hash) noexcept {
    return buckets_[(hash >> 32) * buckets_.size() >> 32];
  }

  TableVector<Bucket> buckets_;
};

}  // namespace tenure
