// Freed ranges that a device may still be using, in memory that the host can write to as well.
//
// The host obeys no stream, so such a range stays taken until its marks have finished. Not
// thread-safe.
#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "allocators/pool/heap.hpp"
#include "allocators/pool/timelines.hpp"
#include "base/undo.hpp"

namespace tenure::pool {

class HeldBack {
 public:
  HeldBack(Heap& heap, Timelines& timelines, Place place)
      : heap_(heap), timelines_(timelines), place_(place) {}

  void add(RangeId id, const Marks& marks) noexcept {
    heap_.ranges.retag(id, piece_tag);
    if (!succeeds([&] { entries_.push_back({id, marks}); })) {
      wait_out(place_);
      release(id);
    }
  }

  // Frees the oldest ranges, up to the first that is still busy. That one goes to the back, so that
  // one slow stream does not hide what the others have finished.
  void collect_some() {
    while (!entries_.empty() && timelines_.require(entries_.front().marks)) {
      release(entries_.front().id);
      entries_.pop_front();
    }
    if (entries_.size() > 1) {
      entries_.push_back(entries_.front());
      entries_.pop_front();
    }
  }

  void collect_all() {
    const auto finished = [&](const Entry& entry) {
      const bool all = timelines_.known_finished(entry.marks);
      if (all) {
        release(entry.id);
      }
      return all;
    };
    for (const Entry& entry : entries_) {
      timelines_.require(entry.marks);
    }
    std::erase_if(entries_, finished);
  }

  void count(std::map<LineId, std::size_t>& bytes) const {
    for (const Entry& entry : entries_) {
      timelines_.count(entry.marks, heap_.ranges.range(entry.id).size, bytes);
    }
  }

  std::size_t bytes() const noexcept {
    std::size_t sum = 0;
    for (const Entry& entry : entries_) {
      sum += heap_.ranges.range(entry.id).size;
    }
    return sum;
  }

 private:
  struct Entry {
    RangeId id = 0;
    Marks marks;
  };

  void release(RangeId id) noexcept {
    heap_.poison.apply(heap_.ranges.range(id).offset, heap_.ranges.range(id).size);
    heap_.ranges.free(id);
  }

  Heap& heap_;
  Timelines& timelines_;
  Place place_;
  std::deque<Entry> entries_;
};

}  // namespace tenure::pool
