// Reads Tenure's own trace format, which docs/traces.md defines.
#pragma once

#include <optional>

#include "trace/input.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

bool is_text_trace(Input& input);
Trace read_text_trace(Input& input, std::optional<int> device);

}  // namespace tenure::trace
