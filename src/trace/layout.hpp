// Makes up the addresses and segments that a snapshot needs, for a trace that has none.
#pragma once

#include "tenure/allocator.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

// Whether it has an address for every block, and segments that agree with its events.
bool has_layout(const Trace& trace) noexcept;

// Replaces `addresses`, `segment_changes` and `segments` by those that `model` gives the trace. The
// model must be unused, round to 512 bytes, never release, and start a new segment with the block
// that needed it, as that of PyTorch's default allocator does while it has room.
void simulate_layout(Trace& trace, Allocator& model);

}  // namespace tenure::trace
