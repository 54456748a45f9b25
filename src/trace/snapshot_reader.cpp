#include "trace/snapshot_reader.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/arithmetic.hpp"
#include "trace/snapshot.hpp"
#include "trace/trace_builder.hpp"

namespace tenure::trace {
namespace {

using Action = Snapshot::Action;
using Entry = Snapshot::Entry;

// Memory is reusable only once its free has completed, but a recording may leave that action out.
Action freeing_action(const Snapshot& snapshot) {
  const bool completes =
      std::any_of(snapshot.history.begin(), snapshot.history.end(),
                  [](const Entry& entry) { return entry.action == Action::free_completed; });
  return completes ? Action::free_completed : Action::free_requested;
}

std::map<Address, Entry> blocks_at_start(const Snapshot& snapshot, Action freeing) {
  std::map<Address, Entry> live;
  for (const Entry& block : snapshot.final_blocks) {
    live[block.address] = block;
  }
  for (auto entry = snapshot.history.rbegin(); entry != snapshot.history.rend(); ++entry) {
    if (entry->action == Action::alloc) {
      live.erase(entry->address);
    } else if (entry->action == freeing) {
      live[entry->address] = *entry;
    }
  }
  return live;
}

// Nothing if the final state is missing, or contradicts the events, as in a file cut by hand.
std::optional<std::size_t> recorded_peak(const Snapshot& snapshot) {
  if (!snapshot.final_reserved_bytes) {
    return std::nullopt;
  }
  std::size_t reserved = *snapshot.final_reserved_bytes;
  std::size_t peak = reserved;
  for (auto entry = snapshot.history.rbegin(); entry != snapshot.history.rend(); ++entry) {
    if (entry->action == Action::release) {
      reserved = saturating_add(reserved, entry->size);
      peak = std::max(peak, reserved);
    } else if (entry->action == Action::reserve) {
      if (entry->size > reserved) {
        return std::nullopt;
      }
      reserved -= entry->size;
    }
  }
  return peak;
}

}  // namespace

Trace read_snapshot(Input& input, std::optional<int> device) {
  Snapshot snapshot = extract_snapshot(Pickle::read(input), input, device);
  const Action freeing = freeing_action(snapshot);

  TraceBuilder builder;
  const auto allocate = [&](const Entry& entry) {
    builder.free(entry.address);  // an address in use again proves a free that went unrecorded
    if (builder.allocate(entry.address, entry.size, entry.stream) != TraceBuilder::Outcome::done) {
      input.fail("its live blocks add up to more than 64 PiB");
    }
  };
  for (const auto& [address, block] : blocks_at_start(snapshot, freeing)) {
    allocate(block);
  }
  const std::size_t live_at_start = builder.allocations();
  for (const Entry& entry : snapshot.history) {
    if (entry.action == Action::alloc) {
      allocate(entry);
    } else if (entry.action == freeing) {
      builder.free(entry.address);
    }
  }

  Trace trace = std::move(builder).finish();
  trace.format = "PyTorch snapshot";
  trace.device = snapshot.device;
  trace.other_devices = std::move(snapshot.other_devices);
  trace.live_at_start = live_at_start;
  trace.recorded_peak_reserved_bytes = recorded_peak(snapshot);
  if (trace.recorded_peak_reserved_bytes < trace.peak_live_bytes) {
    trace.recorded_peak_reserved_bytes.reset();
  }
  return trace;
}

}  // namespace tenure::trace
