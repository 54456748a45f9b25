// What a PyTorch memory snapshot says about one device, with its shape checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "trace/document.hpp"
#include "trace/trace.hpp"
#include "trace/trace_builder.hpp"

namespace tenure::trace {

struct Snapshot {
  enum class Action : std::uint8_t {
    alloc,
    free_requested,
    free_completed,
    reserve,
    release,
    oom,
    use,  // only in what Tenure exported
  };

  struct Entry {
    Action action = Action::alloc;
    Origin origin;  // of the allocation, also in a free, if the file tells
    Address address = 0;
    std::size_t size = 0;
    Stream stream;
    std::optional<std::int64_t> time;
  };

  // Its devices, texts, frames, stacks, settings and final segments, and no events yet.
  Trace trace;
  bool has_segments = false;
  std::vector<Entry> history;     // may have lost its start: PyTorch keeps only the newest entries
  std::vector<Refusal> refusals;  // one for each `oom` entry
  std::vector<TimedMarker> markers;

  // If Tenure made up the addresses and segments when it exported the file: how many of the first
  // allocations stand for blocks that were live at the start.
  std::optional<std::size_t> simulated_start;
};

bool is_snapshot(const Document& document, Value root);
Snapshot extract_snapshot(const Document& document, Value root, std::optional<int> device);

}  // namespace tenure::trace
