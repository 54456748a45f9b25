// Reads the stacks and tags of a snapshot. A list or a frame that the file shares is read once.
// Not thread-safe.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "trace/fields.hpp"
#include "trace/origin_table.hpp"

namespace tenure::trace {

class SnapshotOrigins {
 public:
  explicit SnapshotOrigins(Fields& fields) : fields_(fields) {}

  // Of a dict that may have `frames`.
  std::uint32_t stack(Value holder);
  Origin origin(Value entry);

  void move_to(Trace& trace) && { std::move(table_).move_to(trace); }

 private:
  std::uint32_t frame(Value dict);
  std::uint32_t text(Value entry, std::string_view key);

  Fields& fields_;
  OriginTable table_;
  std::unordered_map<std::uint64_t, std::uint32_t> numbers_;  // of stacks and frames, by container
};

}  // namespace tenure::trace
