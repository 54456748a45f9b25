// Reads a trace of any supported format, recognised by its content, gzipped or not.
#pragma once

#include <optional>
#include <string>

#include "trace/input.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

// "-" is standard input. Without `device`, it takes the one with the most events. An `Error` names
// the file, the position and the cause.
Trace read_trace(const std::string& path, std::optional<int> device = {},
                 const OnProgress& on_progress = {});

// For a caller that has peeked at the input, and skipped nothing.
Trace read_trace(Input& input, std::optional<int> device = {});

}  // namespace tenure::trace
