// The clock on which the blocks of all sizes in one tier age. Bytes that enter the tier move it, so
// an age does not depend on timing. Not thread-safe.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace tenure {

using Age = std::uint64_t;

// The ages of a block that has lost those before it, and of a free slot. Every true age is less.
inline constexpr Age orphan_age = Age{1} << 32;
inline constexpr Age free_age = Age{1} << 40;

class TierClock {
 public:
  using Time = std::uint32_t;

  // Filling the tier once takes about 2^16 ticks, so ages wrap after as many turnovers.
  explicit TierClock(std::size_t tier_size) noexcept
      : shift_(std::max(static_cast<int>(std::bit_width(tier_size)) - 16, 0)) {}

  Time now() const noexcept { return static_cast<Time>(bytes_ >> shift_); }
  Age since(Time time) const noexcept { return now() - time; }
  void advance(std::size_t bytes) noexcept { bytes_ += bytes; }
  void set(Time time) noexcept { bytes_ = std::uint64_t{time} << shift_; }

 private:
  int shift_;
  std::uint64_t bytes_ = 0;
};

}  // namespace tenure
