// Reads Tenure's own trace format, which docs/traces.md defines.
#pragma once

#include <optional>
#include <string_view>

#include "trace/input.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

// Whether any line of a file's start is the header.
bool is_text_trace(std::string_view start);

Trace read_text_trace(Input& input, std::optional<int> device);

}  // namespace tenure::trace
