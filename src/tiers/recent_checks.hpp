// The blocks that a shared tier was lately asked about, by a part of their hash. A wrong answer
// costs one request, or puts one off until the next round. Not thread-safe.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "tiers/block_index.hpp"

namespace tenure {

class RecentChecks {
 public:
  explicit RecentChecks(bool used) : marks_(used ? 1 << 16 : 0) {}

  // False if it has been marked in this round.
  bool mark(const BlockId& id) noexcept {
    const std::uint64_t hash = BlockHash{}(id);
    const auto value = static_cast<std::uint32_t>(hash >> 32) + round_;
    return std::exchange(marks_[hash % marks_.size()], value) != value;
  }

  void next_round() noexcept { ++round_; }

 private:
  std::vector<std::uint32_t> marks_;
  std::uint32_t round_ = 0;
};

}  // namespace tenure
