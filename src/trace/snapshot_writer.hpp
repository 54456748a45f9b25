// Writes a trace as a PyTorch memory snapshot.
//
// What a snapshot has no place for goes under keys that start with "tenure", which PyTorch's tools
// ignore and our reader takes, so that the file reads back to the same events. docs/traces.md
// lists them.
#pragma once

#include <string>
#include <string_view>

#include "trace/trace.hpp"

namespace tenure::trace {

// The trace must have a layout. `simulated` says that `simulate_layout` made it.
std::string pickled_snapshot(const Trace& trace, bool simulated);

// Whether a file with these last 100 bytes or more is such a snapshot.
bool ends_as_export(std::string_view last_bytes);

}  // namespace tenure::trace
