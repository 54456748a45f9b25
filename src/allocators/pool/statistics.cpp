// What the pool says about itself: figures, the reason for a refusal, and its invariants.
#include <algorithm>
#include <sstream>

#include "allocators/pool/state.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"
#include "base/undo.hpp"
#include "core/named_stats.hpp"

namespace tenure {
namespace pool {
namespace {

using PendingBytes = std::map<TimelineId, std::size_t>;

// Calls `visit(extent, size)` for each live block outside the private ranges.
template <typename Visitor>
void visit_blocks(Core& core, bool in_caches_too, Visitor visit) {
  const auto visit_unrecorded = [&](const Heap& heap) {
    heap.ranges.visit_taken([&](Range range, std::uint32_t stamp) {
      if ((stamp & (block_bit | recorded_bit)) == block_bit) {
        visit(Extent{.range = range}, range.size - padding_of(stamp));
      }
    });
  };
  visit_unrecorded(core.space.heap);
  if (in_caches_too) {
    core.caches.visit(visit_unrecorded);
  }
  core.blocks.visit([&](const BlockRecord& record) {
    if (!record.freed && record.resident && record.block.extent.owner == nullptr) {
      visit(record.block.extent, record.block.size());
    }
  });
}

// The figures that need no walk.
PoolStats read_counters(const Core& core) {
  const Space& space = core.space;
  const ThreadCaches::Totals cached = core.caches.totals();
  PoolStats stats;
  stats.live_bytes = space.heap.live + cached.live_bytes;
  stats.allocations = space.heap.allocations + cached.allocations;
  stats.peak_live_bytes = std::max(space.peak_live, space.earlier_peak_live);
  stats.driver_calls = space.source.driver_calls();
  stats.limit_bytes = std::min({space.options.limit, space.source.meter().capacity(), max_request});
  stats.failed_allocations = core.failed_allocations;
  stats.invalid_frees = core.invalid_frees;
  stats.stream_waits = space.tracker.stream_waits();
  stats.host_waits = space.tracker.host_waits();
  stats.reserved_bytes = space.backing().reserved();
  stats.peak_reserved_bytes = space.backing().peak_reserved();
  return stats;
}

PoolStats gather(Core& core, const PrivateRanges& ranges, PendingBytes& pending) {
  Space& space = core.space;
  PoolStats stats = read_counters(core);
  if (const PageSupply* supply = space.backing().supply()) {
    stats.stitched_allocations = supply->stitches().blocks_served();
    stats.views = supply->stitches().size();
    stats.view_bytes = supply->map().bytes(supply->stitches().mapped_pages());
  }
  pending = space.count_pending();
  std::size_t free =
      space.backing().releasable() + space.held_back_bytes() + core.caches.totals().free_bytes;
  visit_blocks(core, true, [&](const Extent&, std::size_t) { ++stats.live_blocks; });
  core.blocks.visit([&](const BlockRecord& record) {
    if (record.block.extent.owner == nullptr && record.freed == record.resident) {
      record.freed ? stats.graph_bytes += record.block.extent.range.size
                   : stats.paused_bytes += record.block.size();
    }
  });
  ranges.visit([&](const PrivateRange& range) {
    if (range.paused()) {
      stats.paused_bytes += range.live();
      return;
    }
    const std::size_t surplus = range.surplus_bytes();
    free += surplus;
    if (surplus != 0) {
      space.tracker.count_pending(range.marks, surplus, pending);
    }
    stats.live_blocks += range.live_blocks;
    if (dynamic_cast<const GraphPool*>(&range) != nullptr) {
      stats.graph_bytes += range.held_bytes() - surplus - range.live();
    }
  });
  for (const auto& [timeline, bytes] : pending) {
    stats.pending_bytes += bytes;
  }
  stats.rounding_bytes =
      saturating_subtract(stats.reserved_bytes, stats.live_bytes + stats.graph_bytes + free);
  return stats;
}

std::vector<TagStat> gather_tags(Core& core, const PrivateRanges& ranges) {
  std::map<std::string_view, TagStat> by_tag;
  const auto add = [&](std::string_view tag, std::size_t blocks, std::size_t bytes, bool paused) {
    if (!tag.empty() && blocks != 0) {
      TagStat& stat = by_tag.try_emplace(tag, TagStat{tag}).first->second;
      stat.blocks += blocks;
      (paused ? stat.paused_bytes : stat.live_bytes) += bytes;
    }
  };
  core.blocks.visit([&](const BlockRecord& record) {
    add(record.tag, record.freed ? 0 : 1, record.block.size(), !record.resident);
  });
  ranges.visit([&](const PrivateRange& range) {
    add(range.tag, range.live_blocks, range.live(), range.paused());
  });
  std::vector<TagStat> tags;
  tags.reserve(by_tag.size());
  for (const auto& entry : by_tag) {
    tags.push_back(entry.second);
  }
  std::stable_sort(tags.begin(), tags.end(),
                   [](const TagStat& a, const TagStat& b) { return a.live_bytes > b.live_bytes; });
  return tags;
}

// Writes "A on x, B on y" after the heading, for the few largest.
void list_largest(std::ostream& text, const char* heading,
                  std::vector<std::pair<std::size_t, std::string>> items) {
  constexpr std::size_t most = 5;
  std::stable_sort(items.begin(), items.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) {
    text << (i == 0 ? heading : ", ") << format_size(items[i].first) << items[i].second;
  }
  if (items.size() > most) {
    text << ", and " << items.size() - most << " more";
  }
}

std::string describe_memory(Core& core, const PrivateRanges& ranges) {
  const Space& space = core.space;
  PendingBytes pending;
  const PoolStats stats = gather(core, ranges, pending);
  const std::size_t used = stats.live_bytes + stats.graph_bytes + stats.rounding_bytes;
  std::ostringstream text;
  text << "Of " << format_size(stats.reserved_bytes) << " reserved, "
       << format_size(stats.live_bytes) << " are live, " << format_size(stats.graph_bytes)
       << " are held by graphs, " << format_size(stats.rounding_bytes)
       << " are lost to rounding and to pages shared with live blocks, and "
       << format_size(saturating_subtract(stats.reserved_bytes, used)) << " are free. "
       << format_size(stats.pending_bytes) << " are pending";
  std::vector<std::pair<std::size_t, std::string>> items;
  items.reserve(pending.size());
  for (const auto& [timeline, bytes] : pending) {
    items.emplace_back(bytes, " on " + space.tracker.name(timeline));
  }
  list_largest(text, ": ", std::exchange(items, {}));

  std::size_t outside = space.source.meter().used();
  if (!space.options.freeze) {
    succeeds([&] { outside = space.source.meter().capacity() - space.source.available(); });
  }
  text << ". " << format_size(saturating_subtract(outside, stats.reserved_bytes))
       << " are in use outside the pool";
  for (const TagStat& tag : gather_tags(core, ranges)) {
    if (tag.live_bytes != 0) {
      items.emplace_back(tag.live_bytes, " in " + quote(tag.tag));
    }
  }
  list_largest(text, ". The largest tags: ", std::move(items));
  if (space.source.traits().has_handles && !space.options.handle_size &&
      stats.rounding_bytes > std::max(stats.reserved_bytes / 50, 64 * MiB)) {
    text << ". A live block pins its whole physical handle, so handle_size=2MiB would lose less";
  }
  if (!space.options.wait && stats.pending_bytes != 0) {
    text << ". It is set not to wait for pending memory";
  }
  return text.str();
}

}  // namespace
}  // namespace pool

using namespace pool;

std::size_t Pool::capacity() const noexcept {
  const std::lock_guard guard(state_->core.space.heap.lock);
  return read_counters(state_->core).limit_bytes;
}

Stats Pool::stats() const {
  const std::lock_guard guard(state_->core.space.heap.lock);
  return read_counters(state_->core);
}

PoolStats Pool::pool_stats() const {
  const Guard guard(state_->core);
  PendingBytes pending;
  return gather(state_->core, state_->private_ranges, pending);
}

std::vector<NamedStat> Pool::named_stats() const {
  const PoolStats stats = pool_stats();
  return name_common_stats(stats, {{"limit_bytes", stats.limit_bytes},
                                   {"live_blocks", stats.live_blocks},
                                   {"pending_bytes", stats.pending_bytes},
                                   {"graph_bytes", stats.graph_bytes},
                                   {"paused_bytes", stats.paused_bytes},
                                   {"rounding_bytes", stats.rounding_bytes},
                                   {"allocations", stats.allocations},
                                   {"stitched_allocations", stats.stitched_allocations},
                                   {"failed_allocations", stats.failed_allocations},
                                   {"invalid_frees", stats.invalid_frees},
                                   {"stream_waits", stats.stream_waits},
                                   {"host_waits", stats.host_waits},
                                   {"views", stats.views},
                                   {"view_bytes", stats.view_bytes}});
}

std::vector<TagStat> Pool::tag_stats() const {
  const Guard guard(state_->core);
  return gather_tags(state_->core, state_->private_ranges);
}

void Pool::reset_peaks() {
  const Guard guard(state_->core);
  state_->core.caches.flush();
  state_->core.space.reset_peak();
}

BlockBacking Pool::backing_of(const void* pointer) const {
  const auto address = reinterpret_cast<Address>(pointer);
  Core& core = state_->core;
  const Guard guard(core);
  std::optional<BlockBacking> found;
  const auto consider = [&](const Extent& extent, std::size_t size) {
    if (address - extent.range.offset < size) {
      found = core.space.backing().describe(extent);
    }
  };
  visit_blocks(core, true, consider);
  core.blocks.visit([&](const BlockRecord& record) {
    const auto* graph = static_cast<const GraphPool*>(record.block.extent.owner);
    if (graph != nullptr && !record.freed && !graph->paused()) {
      consider(record.block.extent, record.block.size());
    }
  });
  state_->private_ranges.visit([&](const PrivateRange& range) {
    for (const Range block : range.paused() ? std::vector<Range>() : range.own_blocks()) {
      consider({.range = block}, block.size);
    }
  });
  if (!found) {
    throw Error(ErrorCode::not_found, to_hex(address) + " is in no live block of " + name());
  }
  return *found;
}

OutOfMemory Pool::out_of_memory(std::size_t size) const {
  const Guard guard(state_->core);
  const Space& space = state_->core.space;
  const std::size_t step = std::max(space.source.traits().page_size, alignment);
  const PageSupply* supply = space.backing().supply();
  std::pair<std::size_t, const char*> most{space.options.limit, "limit"};
  for (const auto& bound :
       {std::pair(space.source.meter().capacity(), "source's capacity"),
        std::pair(supply != nullptr ? supply->map().addresses().size : unlimited,
                  "address space")}) {
    most = align_down(bound.first, step) < align_down(most.first, step) ? bound : most;
  }
  const std::size_t largest = std::min(align_down(most.first, step), max_request);
  const char* cause = space.options.freeze ? ". It is frozen" : "";
  if (!space.options.freeze && size <= largest &&
      space.backing().reserved() + align_up(size, step) <= most.first) {
    cause = ". The source had no more to give";
  }
  return cannot_allocate(name(), size, largest, ". Its ", most.second, " is ",
                         format_size(most.first), ", taken in steps of ", format_size(step), ". ",
                         describe_memory(state_->core, state_->private_ranges), cause);
}

void Pool::check() const {
  Core& core = state_->core;
  const Guard guard(core);
  Space& space = core.space;
  space.check();
  core.caches.check();
  std::size_t live = 0;
  visit_blocks(core, false, [&](const Extent& extent, std::size_t size) {
    invariant(extent.range.offset % alignment == 0, "blocks are aligned");
    live += size;
  });
  std::size_t aside = 0;
  std::size_t live_aside = 0;
  core.blocks.visit([&](const BlockRecord& record) {
    const Extent& extent = record.block.extent;
    aside += extent.owner == nullptr && (record.freed || !record.resident) ? extent.range.size : 0;
  });
  state_->private_ranges.visit([&](const PrivateRange& range) {
    range.check();
    aside += range.held_bytes();
    live_aside += range.paused() ? 0 : range.live();
  });
  invariant(live + live_aside == space.heap.live, "the live bytes are those of the live blocks");
  invariant(live_aside == space.live_aside && aside <= space.set_aside,
            "private ranges are counted");
  const PoolStats stats = read_counters(core);
  invariant(stats.live_bytes <= std::min(stats.reserved_bytes, stats.peak_live_bytes),
            "live bytes are reserved, and within their peak");
  invariant(state_->limits.over_limit() || stats.reserved_bytes <= space.options.limit,
            "the pool is within its limit");
}

}  // namespace tenure
