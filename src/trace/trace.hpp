// The allocations, frees and uses on other streams of one device, in order, whatever file they came
// from.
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
  enum class Action : std::uint8_t { allocate, free, use };

  Action action = Action::allocate;
  BlockId block = 0;
  Stream stream;

  friend bool operator==(const Event&, const Event&) = default;
};

// Indices into `Trace::texts`.
struct Origin {
  std::uint32_t tag = 0;
  std::uint32_t site = 0;
};

struct Trace {
  std::string format;
  int device = 0;
  std::vector<int> other_devices;  // for which the file has something too
  std::vector<Event> events;
  std::vector<std::size_t> sizes;  // by block, as requested
  std::vector<Origin> origins;     // by block, up to the last that has a tag or a site
  std::vector<std::string> texts{""};
  std::size_t live_at_start = 0;  // blocks
  std::size_t peak_live_bytes = 0;
  std::optional<std::size_t> recorded_peak_reserved_bytes;
  std::size_t refused_requests = 0;  // by the recorded allocator; they are not events
  std::size_t largest_refused_bytes = 0;
  bool finished = true;  // false if the program went on after its last record

  Origin origin_of(BlockId block) const noexcept {
    return block < origins.size() ? origins[block] : Origin{};
  }
};

}  // namespace tenure::trace
