#include "adapters/torch_cuda/segment_map.hpp"

#include <utility>

namespace tenure::adapters {
namespace {

template <typename Value, typename Visitor>
void visit_parts(const IntervalMap<Value>& map, Range range, Visitor visit) {
  map.visit(range, [&](Range part, const Value& value) {
    visit(part, value);
    return true;
  });
}

constexpr Range all_addresses{0, unlimited};

// Calls `visit(part, value)` for the parts of `map` that have another value in `other`, or none.
template <typename Value, typename Visitor>
void visit_difference(const IntervalMap<Value>& map, const IntervalMap<Value>& other,
                      Visitor visit) {
  visit_parts(map, all_addresses, [&](Range whole, const Value& value) {
    Address start = whole.offset;
    const auto visit_up_to = [&](Address end) {
      if (start < end) {
        visit(Range{start, end - start}, value);
      }
    };
    visit_parts(other, whole, [&](Range part, const Value& others) {
      if (others == value) {
        visit_up_to(part.offset);
        start = part.end();
      }
    });
    visit_up_to(whole.end());
  });
}

}  // namespace

bool SegmentMap::covers(const Map& map, Range block) {
  bool is_inside = false;
  visit_parts(map, block, [&](Range part, const Owner&) { is_inside = part == block; });
  return is_inside;
}

SegmentMap::Map SegmentMap::survey() {
  Allocator& policy = allocator_.allocator()->policy();
  driver_calls_ = policy.stats().driver_calls;
  Map map = strays_;
  if (const auto* const pool = dynamic_cast<const Pool*>(&policy)) {
    for (const Region& region : pool->reserved_regions()) {
      map.assign({region.address, region.size}, {});
    }
  }
  for (const SegmentSummary& segment : allocator_.private_pools().segments()) {
    std::vector<Range> parts;
    if (segment.serial != 0) {
      parts.push_back(segment.addresses);
    } else {
      visit_parts(map, segment.addresses, [&](Range part, const Owner&) { parts.push_back(part); });
    }
    for (const Range part : parts) {
      map.assign(part, {segment.pool, segment.stream, segment.is_large, segment.is_foreign,
                        segment.serial});
    }
  }
  return map;
}

void SegmentMap::change_to(Map next, const Listener& listener) {
  const Map before = std::exchange(map_, std::move(next));
  const auto reporter = [&](TorchEvent::Action of_foreign, TorchEvent::Action of_pages) {
    return [&listener, of_foreign, of_pages](Range part, const Owner& owner) {
      listener({owner.is_foreign ? of_foreign : of_pages, 0, part.offset, part.size,
                reinterpret_cast<void*>(owner.stream.handle), owner.pool, nullptr});
    };
  };
  // The listener may allocate, and so change `map_`.
  const Map after = map_;
  visit_difference(before, after, reporter(TorchEvent::segment_free, TorchEvent::segment_unmap));
  visit_difference(after, before, reporter(TorchEvent::segment_alloc, TorchEvent::segment_map));
}

void SegmentMap::update_covering(std::span<const Range> blocks, const Listener& listener) {
  Map next = survey();
  for (const Range block : blocks) {
    if (!covers(next, block)) {
      strays_.assign(block, {});
      next.assign(block, {});
    }
  }
  change_to(std::move(next), listener);
}

void SegmentMap::update(std::span<const Range> live_blocks, const Listener& listener) {
  strays_.clear();
  update_covering(live_blocks, listener);
}

void SegmentMap::cover(Range block, const Listener& listener) {
  if (!covers(map_, block) ||
      allocator_.allocator()->policy().stats().driver_calls != driver_calls_) {
    update_covering({&block, 1}, listener);
  }
}

PoolId SegmentMap::pool_at(Address address) const {
  PoolId pool = default_pool;
  visit_parts(map_, {address, 1}, [&](Range, const Owner& owner) { pool = owner.pool; });
  return pool;
}

std::vector<TorchSegmentInfo> SegmentMap::segments() const {
  std::vector<TorchSegmentInfo> all;
  visit_parts(map_, all_addresses, [&](Range part, const Owner& owner) {
    all.push_back({part.offset, part.size, reinterpret_cast<void*>(owner.stream.handle), owner.pool,
                   owner.is_large, !owner.is_foreign, owner.serial});
  });
  return all;
}

}  // namespace tenure::adapters
