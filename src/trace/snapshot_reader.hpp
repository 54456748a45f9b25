// Turns a PyTorch memory snapshot into a trace that starts from an empty allocator.
//
// A snapshot has the newest events and the final state. The blocks and segments that were there
// before the first event are found by walking the events backwards from that state.
#pragma once

#include "trace/input.hpp"
#include "trace/snapshot.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

// `input` is the file that it came from, for its name.
Trace trace_of(Snapshot snapshot, const Input& input);

}  // namespace tenure::trace
