// Reads what a snapshot says about the moment when it was taken: settings, segments and blocks.
#pragma once

#include <span>

#include "trace/fields.hpp"
#include "trace/snapshot_origins.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

Settings read_settings(Fields& fields, Value dict);

int device_of_segment(Fields& fields, Value dict);

// Adds those of its device to a trace that has its settings. Host segments come in a list of their
// own, so on that device all are taken.
void read_segments(Fields& fields, SnapshotOrigins& origins, std::span<const Value> dicts,
                   Trace& trace);

}  // namespace tenure::trace
