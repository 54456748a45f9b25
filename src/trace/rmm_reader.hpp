// Reads the CSV log of RMM's logging resource adaptor.
#pragma once

#include <optional>
#include <string_view>

#include "trace/input.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

// Whether a line of a file's start has most of the log's headings, so that a missing one is named.
bool is_rmm_log(std::string_view start);

Trace read_rmm_log(Input& input, std::optional<int> device);

}  // namespace tenure::trace
