// The queued device work that may still write or read each slot of a tier in memory.
//
// Given a stream, a wait holds that stream if only a device can touch the memory; otherwise the
// host waits. Where no device can reach the place, nothing here does anything. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_map>

#include "core/streams/stream_tracker.hpp"
#include "tiers/block_index.hpp"

namespace tenure::store {

class SlotFences {
 public:
  explicit SlotFences(Place place) : place_(place), streams_(place) {}

  // Waits for all work, since the memory may be freed or given back to its owner next.
  ~SlotFences() { streams_.drain(); }

  // All but `note_read` throw `operation_failed` for a stream that is capturing a graph.
  void note_write(Slot slot, Stream stream);
  void note_read(Slot slot, Stream stream) noexcept;
  void before_read(Slot slot, const std::optional<Stream>& stream) { wait(slot, stream, false); }
  void before_write(Slot slot, const std::optional<Stream>& stream) { wait(slot, stream, true); }

  // Whether all of the slot's work has finished. It does not wait.
  bool have_passed(Slot slot);
  bool have_all_passed();

 private:
  struct Work {
    Mark write;
    Marks reads;
  };

  bool has_finished(const Work& work);
  void require_no_capture(Stream stream) const;
  void wait(Slot slot, const std::optional<Stream>& stream, bool writes);

  Place place_;
  std::mutex mutex_;
  StreamTracker streams_;
  std::unordered_map<Slot, Work> work_;
};

}  // namespace tenure::store
