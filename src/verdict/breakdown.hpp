// Divides reserved memory into live data and the kinds of waste. docs/replay.md defines each.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "replay/layout.hpp"
#include "trace/trace.hpp"

namespace tenure::verdict {

enum class Cause {
  live_data,
  fragmentation,
  rounding,
  stranded,
  private_pools,
  cached,
  limit,    // a request was refused although there was room
  unknown,  // the file does not say how much room there was
};

// The parts add up to what is reserved.
struct Breakdown {
  std::size_t live = 0;
  std::size_t fragmentation = 0;
  std::size_t rounding = 0;
  std::size_t stranded = 0;
  std::size_t private_pools = 0;
  std::size_t cached = 0;
  std::size_t pending = 0;  // of `stranded`: freed, but work on another stream still uses it
  std::optional<std::size_t> largest_hole{};  // of a moment whose segments are known

  std::size_t waste() const noexcept {
    return fragmentation + rounding + stranded + private_pools + cached;
  }
  std::size_t reserved() const noexcept { return live + waste(); }
  std::size_t bytes_of(Cause cause) const noexcept;
  Cause largest_waste() const noexcept;
};

// Of the peak of reserved memory: the recorded one if the file has it, or else that of `model`,
// which is the layout of one of the models on a device without bounds.
Breakdown break_down_peak(const trace::Trace& trace, const replay::Layout& model);

// Of one moment, as `request` would find it; without one, as the stream that has the most would.
Breakdown break_down_segments(const std::vector<trace::Segment>& segments,
                              const trace::Refusal* request);

// The bytes that are live at `position` only because another stream still uses them.
std::size_t pending_bytes(const trace::Trace& trace, std::size_t position);

}  // namespace tenure::verdict
