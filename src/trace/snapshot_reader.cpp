#include "trace/snapshot_reader.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/arithmetic.hpp"
#include "trace/private_segments.hpp"
#include "trace/snapshot_caveats.hpp"

namespace tenure::trace {
namespace {

using Action = Snapshot::Action;
using Entry = Snapshot::Entry;

// An empty block has no address of its own, so it says nothing of the block that lies there.
bool is_about_empty_block(const Entry& entry) {
  return entry.size == 0 &&
         (entry.action == Action::alloc || entry.action == Action::free_requested ||
          entry.action == Action::free_completed);
}

// Memory is reusable only once its free has completed, but a recording may leave that action out.
Action freeing_action(const Snapshot& snapshot) {
  const bool completes =
      std::any_of(snapshot.history.begin(), snapshot.history.end(),
                  [](const Entry& entry) { return entry.action == Action::free_completed; });
  return completes ? Action::free_completed : Action::free_requested;
}

struct Start {
  std::map<Address, Entry> blocks;
  std::size_t vanished = 0;  // blocks that no event frees, and that the final state lacks
};

Start blocks_at_start(const Snapshot& snapshot, Action freeing) {
  Start start;
  for (const Segment& segment : snapshot.trace.segments) {
    for (const Segment::Block& block : segment.blocks) {
      if (block.state != Segment::Block::State::free) {
        start.blocks[block.address] = {Action::alloc,   {0, 0, block.stack}, block.address,
                                       block.requested, segment.stream,      {}};
      }
    }
  }
  for (auto entry = snapshot.history.rbegin(); entry != snapshot.history.rend(); ++entry) {
    if (entry->action == Action::alloc) {
      start.vanished += start.blocks.erase(entry->address) == 0 ? 1 : 0;
    } else if (entry->action == freeing) {
      start.blocks[entry->address] = *entry;
    }
  }
  return start;
}

// Nothing if the final state is missing, or contradicts the events, as in a file cut by hand.
std::optional<std::size_t> reserved_at_start(const Snapshot& snapshot) {
  if (!snapshot.has_segments || snapshot.simulated_start) {
    return std::nullopt;
  }
  std::size_t reserved = 0;
  for (const Segment& segment : snapshot.trace.segments) {
    reserved = saturating_add(reserved, segment.size);
  }
  for (auto entry = snapshot.history.rbegin(); entry != snapshot.history.rend(); ++entry) {
    if (entry->action == Action::release) {
      reserved = saturating_add(reserved, entry->size);
    } else if (entry->action == Action::reserve) {
      if (entry->size > reserved) {
        return std::nullopt;
      }
      reserved -= entry->size;
    }
  }
  return reserved;
}

// Expandable segments join and part, so what was mapped may be any part of what is there now.
void cut_out(std::map<Address, SegmentChange>& ranges, Address begin, Address end) {
  auto range = ranges.lower_bound(begin);
  if (range != ranges.begin() && begin - std::prev(range)->first < std::prev(range)->second.size) {
    --range;
  }
  while (range != ranges.end() && range->first < end) {
    const SegmentChange whole = range->second;
    const Address whole_end = saturating_add(whole.address, whole.size);
    range = ranges.erase(range);
    if (whole.address < begin) {
      ranges[whole.address] = {0, whole.address, begin - whole.address, whole.stream};
    }
    if (whole_end > end) {
      ranges[end] = {0, end, whole_end - end, whole.stream};
    }
  }
}

std::vector<SegmentChange> segments_at_start(const Snapshot& snapshot) {
  std::map<Address, SegmentChange> ranges;
  for (const Segment& segment : snapshot.trace.segments) {
    ranges[segment.address] = {0, segment.address, segment.size, segment.stream};
  }
  for (auto entry = snapshot.history.rbegin(); entry != snapshot.history.rend(); ++entry) {
    if (entry->action == Action::reserve) {
      cut_out(ranges, entry->address, saturating_add(entry->address, entry->size));
    } else if (entry->action == Action::release) {
      ranges[entry->address] = {0, entry->address, entry->size, entry->stream};
    }
  }
  std::vector<SegmentChange> changes;
  changes.reserve(ranges.size());
  for (const auto& [address, range] : ranges) {
    changes.push_back(range);
  }
  return changes;
}

// Plays the entries forwards.
class SnapshotWalk {
 public:
  SnapshotWalk(Snapshot snapshot, const Input& input)
      : snapshot_(std::move(snapshot)),
        input_(input),
        freeing_(freeing_action(snapshot_)),
        reserved_(reserved_at_start(snapshot_)) {}

  Trace run() && {
    const Start start = blocks_at_start(snapshot_, freeing_);
    if (reserved_) {
      snapshot_.trace.segment_changes = segments_at_start(snapshot_);
    }
    builder_.trace() = std::move(snapshot_.trace);
    if (reserved_) {
      builder_.set_reserved(*reserved_);
    }
    for (const auto& [address, block] : start.blocks) {
      allocate(block);
    }
    builder_.end_start();
    for (std::size_t index = 0; index < snapshot_.history.size(); ++index) {
      play(index);
    }
    delay_pending_blocks();
    return finish(snapshot_.has_segments ? start.vanished : 0);
  }

 private:
  void allocate(const Entry& entry) {
    builder_.free(entry.address);  // an address in use again proves a free that went unrecorded
    delayed_.erase(entry.address);
    const Address recorded = snapshot_.simulated_start ? 0 : entry.address;
    if (builder_.allocate(entry.address, entry.size, entry.stream, entry.origin, recorded) !=
        TraceBuilder::Outcome::done) {
      input_.fail(too_many_live_bytes);
    }
    if (builder_.events() == builder_.allocations() &&
        builder_.events() <= snapshot_.simulated_start) {
      builder_.end_start();
    }
  }

  bool completes_at_once(std::size_t index) const {
    const std::vector<Entry>& history = snapshot_.history;
    return index + 1 < history.size() && history[index + 1].action == Action::free_completed &&
           history[index + 1].address == history[index].address;
  }

  void play(std::size_t index) {
    const Entry& entry = snapshot_.history[index];
    if (entry.time) {
      builder_.set_time(*entry.time);
    }
    if (entry.action == Action::alloc) {
      allocate(entry);
    } else if (entry.action == freeing_) {
      builder_.free(entry.address,
                    snapshot_.simulated_start ? std::optional(entry.stream) : std::nullopt);
    } else if (entry.action == Action::free_requested) {
      if (!completes_at_once(index)) {
        delay(entry.address);
      }
    } else if (entry.action == Action::use) {
      builder_.use(entry.address, entry.stream);
    } else if (entry.action == Action::oom) {
      builder_.refuse(snapshot_.refusals[builder_.trace().refusals.size()]);
    } else if (reserved_) {
      const bool released = entry.action == Action::release;
      reserved_ = released ? saturating_subtract(*reserved_, entry.size)
                           : saturating_add(*reserved_, entry.size);
      builder_.set_reserved(*reserved_);
      builder_.trace().segment_changes.push_back(
          {builder_.events(), entry.address, entry.size, entry.stream, released});
    }
  }

  void delay(Address address) {
    if (delayed_.insert(address).second) {
      builder_.delay_free(address);
    }
  }

  void delay_pending_blocks() {
    for (const Segment& segment : builder_.trace().segments) {
      for (const Segment::Block& block : segment.blocks) {
        if (block.state == Segment::Block::State::pending_free) {
          delay(block.address);
        }
      }
    }
  }

  Trace finish(std::size_t vanished) {
    Trace trace = std::move(builder_).finish(std::move(snapshot_.markers));
    trace.format = "PyTorch snapshot";
    if (reserved_ && trace.recorded_peak_reserved_bytes < trace.peak_live_bytes) {
      trace.recorded_peak_reserved_bytes.reset();
      trace.recorded_reserved.clear();
      trace.segment_changes.clear();
      for (Refusal& refusal : trace.refusals) {
        refusal.reserved_bytes.reset();
      }
    }
    if (snapshot_.simulated_start) {
      trace.segments.clear();
    }
    trace.private_segments = find_private_segments(trace);
    trace.lacks_earlier_blocks |= !snapshot_.has_segments && trace.live_at_start != 0;
    trace.caveats = snapshot_caveats(trace, vanished, snapshot_.simulated_start.has_value());
    return trace;
  }

  Snapshot snapshot_;
  const Input& input_;
  Action freeing_;
  std::optional<std::size_t> reserved_;
  std::set<Address> delayed_;
  TraceBuilder builder_;
};

}  // namespace

Trace trace_of(Snapshot snapshot, const Input& input) {
  std::erase_if(snapshot.history, is_about_empty_block);
  return SnapshotWalk(std::move(snapshot), input).run();
}

}  // namespace tenure::trace
