// The allocations and frees of one device, in order, whatever file they came from.
//
// Blocks are numbered in the order of their allocation, and each is freed at most once. Those that
// were live before the recording began come first. No block is empty.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tenure/stream.hpp"

namespace tenure::trace {

using BlockId = std::uint32_t;

struct Event {
  enum class Action : std::uint8_t { allocate, free };

  Action action = Action::allocate;
  BlockId block = 0;
  Stream stream;

  friend bool operator==(const Event&, const Event&) = default;
};

struct Trace {
  std::string format;
  int device = 0;
  std::vector<int> other_devices;  // for which the file has something too
  std::vector<Event> events;
  std::vector<std::size_t> sizes;  // by block, as requested
  std::size_t live_at_start = 0;   // blocks
  std::size_t peak_live_bytes = 0;
  std::optional<std::size_t> recorded_peak_reserved_bytes;
};

}  // namespace tenure::trace
