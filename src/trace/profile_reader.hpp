// Turns the memory events of PyTorch's profiler into a trace that starts from an empty allocator.
//
// The profiler sees a window of a program's life, and only the threads that it follows. Where the
// file has the allocator's own total, blocks that stand for what it missed keep live bytes equal to
// that total.
#pragma once

#include <optional>

#include "trace/document.hpp"
#include "trace/profile.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

// `root` is what the file has besides its events.
Trace trace_of(Profile profile, const Document& document, Value root, std::optional<int> device);

}  // namespace tenure::trace
