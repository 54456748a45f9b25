// Where the pool's reserved bytes are, for tools that draw them.
#include "allocators/pool/state.hpp"
#include "ranges/interval_map.hpp"

namespace tenure {

std::vector<Region> Pool::reserved_regions() const {
  pool::Core& core = state_->core;
  const pool::Guard guard(core);
  const pool::Space& space = core.space;
  IntervalMap<bool> is_listed;
  for (const Range range : space.backing().backed_ranges()) {
    is_listed.assign(range, true);
  }
  core.blocks.visit([&](const pool::BlockRecord& record) {
    const pool::Extent& extent = record.block.extent;
    if (extent.stitch != nullptr && record.resident) {
      for (const RangeId piece : extent.stitch->pieces) {
        is_listed.assign(space.heap.ranges.range(piece), false);
      }
      is_listed.assign(extent.range, true);
    }
  });
  const std::size_t page_size = space.source.traits().page_size;
  state_->private_ranges.visit([&](const pool::PrivateRange& range) {
    const pool::AliasMapping* const mapping = range.mapping.get();
    for (const PageRun run : mapping != nullptr ? mapping->filled_runs() : std::vector<PageRun>()) {
      for (std::size_t page = run.first; page < run.end(); ++page) {
        if (const std::optional<Range> original = mapping->original_of(page)) {
          is_listed.assign(*original, false);
        }
      }
      is_listed.assign({mapping->base() + run.first * page_size, run.count * page_size}, true);
    }
  });

  std::vector<Region> regions;
  is_listed.visit({0, unlimited}, [&](Range range, bool listed) {
    if (listed) {
      regions.push_back({place(), range.offset, range.size});
    }
    return true;
  });
  return regions;
}

}  // namespace tenure
