#include "trace/snapshot_state.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/text.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {
namespace {

// Old files give a block no address of its own, and keep its request and stack in its history.
Segment::Block read_block(Fields& fields, SnapshotOrigins& origins, Value dict,
                          Address tiled_address, Trace& trace) {
  Segment::Block block;
  block.size = fields.size(dict, "size");
  block.address = fields.handle(dict, "address", tiled_address);
  const std::string state = to_lower(fields.name(dict, "state").substr(0, 32));
  if (state == "inactive") {
    return block;
  }
  if (!state.starts_with("active")) {
    fields.fail("a block's 'state' is missing or unknown");
  }
  block.state =
      state.ends_with("_free") ? Segment::Block::State::pending_free : Segment::Block::State::live;
  const std::span<const Value> history = fields.list(dict, "history");
  const Value newest = history.empty() ? dict : history[0];
  block.requested = fields.size(dict, "requested_size", fields.size(newest, "real_size", 0));
  if (block.requested == 0) {
    block.requested = block.size;
    trace.sizes_are_rounded = true;
  }
  block.stack = origins.stack(fields.has(dict, "frames") ? dict : newest);
  return block;
}

Segment read_segment(Fields& fields, SnapshotOrigins& origins, Value dict, Trace& trace) {
  Segment segment;
  segment.size = fields.size(dict, "total_size");
  segment.address = fields.handle(dict, "address");
  segment.stream = {fields.handle(dict, "stream", 0)};
  segment.small = equals_ignoring_case(fields.name(dict, "segment_type"), "small");
  segment.expandable = fields.integer(dict, "is_expandable") == 1;
  trace.settings->expandable_segments |= segment.expandable;
  if (const auto pool = fields.document().items(fields.find(dict, "segment_pool_id"));
      pool.size() == 2) {
    segment.pool = {pool[0].bits, pool[1].bits};
  }
  Address next = segment.address;
  for (const Value block : fields.list(dict, "blocks")) {
    next += segment.blocks.emplace_back(read_block(fields, origins, block, next, trace)).size;
  }
  return segment;
}

}  // namespace

Settings read_settings(Fields& fields, Value dict) {
  Settings settings;
  settings.text = fields.name(dict, "PYTORCH_CUDA_ALLOC_CONF");
  settings.expandable_segments = fields.integer(dict, "expandable_segments") == 1;
  if (const auto size = fields.integer(dict, "max_split_size"); size > 0) {
    settings.max_split_size = static_cast<std::size_t>(*size);
  }
  settings.garbage_collection_threshold =
      fields.real(dict, "garbage_collection_threshold").value_or(0);
  const auto divisions = fields.document().items(fields.find(dict, "roundup_power2_divisions"));
  for (std::size_t i = 1; i < divisions.size(); i += 2) {
    // A key is a size in MiB, as text.
    const std::string_view key = fields.document().text(divisions[i - 1]);
    std::uint32_t from = 0;
    std::from_chars(key.data(), key.data() + key.size(), from);
    const bool counts = divisions[i].type == Value::Type::integer && divisions[i].bits <= KiB;
    settings.divisions[from * MiB] = counts ? divisions[i].bits : 0;
  }
  if (std::none_of(settings.divisions.begin(), settings.divisions.end(),
                   [](const auto& entry) { return entry.second > 1; })) {
    settings.divisions.clear();
  }
  return settings;
}

int device_of_segment(Fields& fields, Value dict) {
  const std::size_t device = fields.size(dict, "device", 0);
  if (std::cmp_greater(device, max_device)) {
    fields.fail("'device' is not a whole number in its range");
  }
  return static_cast<int>(device);
}

void read_segments(Fields& fields, SnapshotOrigins& origins, std::span<const Value> dicts,
                   Trace& trace) {
  for (std::size_t index = 0; index < dicts.size(); ++index) {
    fields.at(index);
    if (trace.device == cpu_device || device_of_segment(fields, dicts[index]) == trace.device) {
      trace.segments.push_back(read_segment(fields, origins, dicts[index], trace));
    }
  }
  std::stable_sort(trace.segments.begin(), trace.segments.end(),
                   [](const Segment& a, const Segment& b) { return a.address < b.address; });
}

}  // namespace tenure::trace
