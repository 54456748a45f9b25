// The slots of a disk tier that no block size owns any more, until their space has been given back.
//
// Every write to the folder settles them first. So the space is free before another size takes it,
// and no hole is punched in a slot that has been taken again. Thread-safe.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "tiers/disk_slots.hpp"

namespace tenure {

class VacatedSlots {
 public:
  // It waits for no I/O.
  void add(const std::shared_ptr<DiskSlots>& slots, std::uint32_t slot) {
    const std::lock_guard lock(mutex_);
    if (added_.empty() || added_.back().slots != slots) {
      added_.push_back({slots, {}});
    }
    added_.back().numbers.push_back(slot);
  }

  // Those that it fails on stay for the next call.
  void settle() {
    const std::lock_guard settling(settling_);
    {
      const std::lock_guard lock(mutex_);
      due_.splice(due_.end(), added_);
    }
    for (; !due_.empty(); due_.pop_front()) {
      due_.front().slots->vacate(due_.front().numbers, [&] { ++progress_; });
    }
  }

  std::uint64_t progress() const noexcept { return progress_; }

 private:
  struct Group {
    std::shared_ptr<DiskSlots> slots;
    std::vector<std::uint32_t> numbers;
  };

  std::mutex settling_;  // protects `due_`
  std::mutex mutex_;     // protects `added_`
  std::list<Group> due_;
  std::list<Group> added_;
  std::atomic<std::uint64_t> progress_{0};
};

}  // namespace tenure
