// Turns a PyTorch memory snapshot into a trace that starts from an empty allocator.
//
// A snapshot has the newest events and the final state. The blocks that were live before the first
// event are found by walking the events backwards from that state.
#pragma once

#include <optional>

#include "trace/input.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

Trace read_snapshot(Input& input, std::optional<int> device);

}  // namespace tenure::trace
