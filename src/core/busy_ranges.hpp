// Freed ranges that a device may still be using, in memory that the host can write to as well.
//
// The host obeys no stream, so such a range stays taken until its fence has passed. Not
// thread-safe.
#pragma once

#include <deque>
#include <utility>

#include "base/poison.hpp"
#include "base/undo.hpp"
#include "core/device.hpp"
#include "ranges/range_allocator.hpp"

namespace tenure {

class BusyRanges {
 public:
  // Busy ranges have this tag, so no live block may. The offsets of the ranges are addresses.
  static constexpr std::uint32_t tag = 0;

  BusyRanges(RangeAllocator& ranges, Place place) : ranges_(ranges), place_(place) {}

  void add(RangeId id, const Fence& fence) noexcept {
    ranges_.retag(id, tag);
    if (!succeeds([&] { busy_.emplace_back(id, fence); })) {
      wait_out(fence, place_);
      release(id);
    }
  }

  // Frees the oldest ranges, up to the first that is still busy. That one goes to the back, so that
  // one slow stream does not hide what the others have finished.
  void collect() {
    while (!busy_.empty() && busy_.front().second.passed()) {
      release(busy_.front().first);
      busy_.pop_front();
    }
    if (busy_.size() > 1) {
      busy_.push_back(busy_.front());
      busy_.pop_front();
    }
  }

  // False if there was nothing to wait for.
  bool wait_for_all() noexcept {
    const bool any = !busy_.empty();
    for (; !busy_.empty(); busy_.pop_front()) {
      wait_out(busy_.front().second, place_);
      release(busy_.front().first);
    }
    return any;
  }

 private:
  void release(RangeId id) noexcept {
    Poison(true).apply(ranges_.range(id).offset, ranges_.range(id).size);
    ranges_.free(id);
  }

  RangeAllocator& ranges_;
  Place place_;
  std::deque<std::pair<RangeId, Fence>> busy_;
};

}  // namespace tenure
