// What a list of buffers must satisfy before it is planned. Nothing in the planner can then wrap:
// the sizes sum to less than 2^63, and the movable buffers stay below that when stacked on the
// highest fixed one. So a plan, in which every buffer is fixed, is admitted if its problem was.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include "base/arithmetic.hpp"
#include "tenure/plan.hpp"

namespace tenure::plan {

class Admission {
 public:
  // What is wrong with the next buffer, or nothing.
  std::string flaw_of(const Lifetime& buffer) {
    if (buffer.upper < buffer.lower) {
      return "the lifetime is reversed: it starts at " + std::to_string(buffer.lower) +
             " and ends at " + std::to_string(buffer.upper);
    }
    if (buffer.alignment == 0) {
      return "the alignment is 0";
    }
    if (buffer.offset.value_or(0) % buffer.alignment != 0) {
      return "the offset " + std::to_string(*buffer.offset) +
             " is not a multiple of the alignment " + std::to_string(buffer.alignment);
    }
    // A buffer may be padded below, and rounded up above.
    const std::uint64_t padding = saturating_add(buffer.alignment - 1, buffer.alignment - 1);
    const std::uint64_t padded = saturating_add(buffer.size, padding);
    sum_ = saturating_add(sum_, padded);
    if (buffer.offset) {
      fixed_end_ = std::max(fixed_end_, saturating_add(*buffer.offset, buffer.size));
    } else {
      movable_ = saturating_add(movable_, padded);
    }
    if (std::max(sum_, saturating_add(fixed_end_, movable_)) >
        std::uint64_t{std::numeric_limits<std::int64_t>::max()}) {
      return "the sum of the sizes so far overflows 63 bits";
    }
    return {};
  }

 private:
  std::uint64_t sum_ = 0;
  std::uint64_t movable_ = 0;
  std::uint64_t fixed_end_ = 0;
};

}  // namespace tenure::plan
