// The queued device work that may still write or read each slot of a tier in memory.
//
// With a stream, a wait holds that stream if only a device can touch the memory; otherwise the host
// waits. Where no device can reach the place, nothing here does anything. Thread-safe.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/stream_order.hpp"
#include "tiers/block_index.hpp"

namespace tenure {

class SlotFences {
 public:
  explicit SlotFences(Place place) : place_(place), order_(place) {}
  SlotFences(const SlotFences&) = delete;
  SlotFences& operator=(const SlotFences&) = delete;

  // Waits for all of it, since the memory may be freed or given back to its owner next.
  ~SlotFences();

  void note_write(Slot slot, Stream stream);
  void note_read(Slot slot, Stream stream) noexcept;

  void before_read(Slot slot, std::optional<Stream> stream);
  void before_write(Slot slot, std::optional<Stream> stream);

 private:
  struct Work {
    Fence write;
    std::vector<std::pair<std::uint64_t, Fence>> reads;  // the latest of each stream, by its id
  };

  void wait(const Fence& fence, std::optional<Stream> stream) const;

  Place place_;
  const StreamOrder order_;
  std::mutex mutex_;
  std::unordered_map<Slot, Work> work_;
};

}  // namespace tenure
