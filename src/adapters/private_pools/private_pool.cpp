#include "adapters/private_pools/private_pool.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "core/refusals.hpp"

namespace tenure::adapters {

void PrivatePool::add(Segment segment, std::size_t for_size) {
  segment.is_large = is_large(for_size);
  RangeAllocator& ranges = ranges_[{segment.stream, segment.is_large}];
  ranges.prepare(1);
  buffers_.reserve(buffers_.size() + 1);
  const Address address = segment.addresses.offset;
  Segment& added = segments_.emplace(address, std::move(segment)).first->second;
  ranges.add_span(added.addresses);
  if (added.buffer) {
    buffers_.push_back(&added);
  }
}

RangeAllocator* PrivatePool::ranges_of(Stream stream, bool large) noexcept {
  const auto found = ranges_.find({stream, large});
  return found != ranges_.end() ? &found->second : nullptr;
}

std::optional<PrivatePool::Extent> PrivatePool::try_take(std::size_t size, Stream stream) {
  RangeAllocator* const ranges = size <= max_request ? ranges_of(stream, is_large(size)) : nullptr;
  const RangeId hole = ranges != nullptr ? ranges->find_exactly(size) : RangeAllocator::tail;
  if (hole == RangeAllocator::tail) {
    return std::nullopt;
  }
  if (!ranges->prepared()) [[unlikely]] {
    ranges->prepare(1);
  }
  return Extent{this, ranges,
                ranges->take_front(hole, no_split ? ranges->range(hole).size : size, 0)};
}

std::optional<PrivatePool::Extent> PrivatePool::try_take_backed(std::size_t size, Stream stream) {
  const std::optional<Extent> extent = try_take(size, stream);
  if (extent && find_short(extent->range()) != nullptr) [[unlikely]] {
    extent->free();
    return std::nullopt;
  }
  return extent;
}

std::optional<PrivatePool::Extent> PrivatePool::try_take_at(Range range, Stream stream) {
  const Segment* const segment = find(range.offset);
  RangeAllocator* const ranges =
      segment != nullptr ? ranges_of(stream, segment->is_large) : nullptr;
  if (ranges == nullptr || find_short(range) != nullptr) {
    return std::nullopt;
  }
  std::optional<Piece> piece;
  ranges->visit_holes(range.size, [&](RangeId hole_id, Range hole) {
    if (hole.offset <= range.offset && range.end() <= hole.end()) {
      piece = {hole_id, no_split && hole.offset == range.offset ? hole : range};
    }
    return !piece;
  });
  if (!piece) {
    return std::nullopt;
  }
  ranges->prepare(1);
  return Extent{this, ranges, ranges->take(piece->hole, piece->range, 0)};
}

PrivatePool::Segment* PrivatePool::find_short(Range range) noexcept {
  for (Segment* const segment : buffers_) {
    const std::size_t offset = range.offset - segment->addresses.offset;
    if (offset < segment->addresses.size && offset + range.size > segment->backed) {
      return segment;
    }
  }
  return nullptr;
}

const PrivatePool::Segment* PrivatePool::find(Address address) const noexcept {
  const auto above = segments_.upper_bound(address);
  const Segment* const below = above != segments_.begin() ? &std::prev(above)->second : nullptr;
  return below != nullptr && address < below->addresses.end() ? below : nullptr;
}

void PrivatePool::free_after(Extent extent, std::vector<Stream> users) {
  pending_.push_back({extent, std::move(users)});
}

// A stream that takes no fence is in a capture that nobody announced, or gone.
void PrivatePool::poll(Place place) {
  std::erase_if(pending_, [&](Pending& pending) {
    std::erase_if(pending.users, [&](Stream user) {
      return succeeds([&] { pending.fences.push_back(Fence::record(place, user)); });
    });
    bool is_done = false;
    succeeds([&] {
      std::erase_if(pending.fences, std::mem_fn(&Fence::passed));
      is_done = pending.users.empty() && pending.fences.empty();
    });
    if (is_done) {
      pending.extent.free();
    }
    return is_done;
  });
}

void PrivatePool::list_pending(std::vector<Fence>& fences) const {
  for (const Pending& pending : pending_) {
    fences.insert(fences.end(), pending.fences.begin(), pending.fences.end());
  }
}

void PrivatePool::take_surplus(Surplus& surplus) {
  for (const Pending& pending : std::exchange(pending_, {})) {
    pending.extent.free();
  }
  for (Segment* const segment : buffers_) {
    segment->discarded = 0;
  }
  for (auto& [key, ranges] : ranges_) {
    std::vector<Piece> holes;
    ranges.visit_holes(1, [&](RangeId hole_id, Range hole) {
      holes.push_back({hole_id, hole});
      return true;
    });
    for (const auto& [hole_id, hole] : holes) {
      const auto entry = std::prev(segments_.upper_bound(hole.offset));
      Segment& segment = entry->second;
      const std::size_t first = align_up(hole.offset - entry->first, page_size);
      const std::size_t end =
          std::min<std::size_t>(align_down(hole.end() - entry->first, page_size), segment.backed);
      if (ranges.is_whole_span(hole_id)) {
        surplus.segments.push_back(segment);
        ranges.remove_span(hole_id);
        std::erase(buffers_, &segment);
        segments_.erase(entry);
      } else if (segment.buffer && first < end) {
        surplus.holes.push_back({segment.buffer, {first, end - first}});
        segment.discarded += end - first;
      }
    }
  }
}

std::size_t PrivatePool::held_bytes() const noexcept {
  std::size_t bytes = 0;
  for (const auto& [address, segment] : segments_) {
    bytes += segment.backed - segment.discarded;
  }
  return bytes;
}

void PrivatePool::summarise(std::vector<SegmentSummary>& summaries) const {
  const auto first = static_cast<std::ptrdiff_t>(summaries.size());
  for (const auto& [address, segment] : segments_) {
    summaries.push_back({segment.addresses, segment.stream, id, segment.is_large, segment.serial,
                         static_cast<bool>(allocator), segment.backed - segment.discarded});
  }
  for (const auto& entry : ranges_) {
    entry.second.visit_holes(1, [&](RangeId, Range hole) {
      SegmentSummary& summary = *std::partition_point(
          summaries.begin() + first, summaries.end(),
          [&](const SegmentSummary& each) { return each.addresses.end() <= hole.offset; });
      if (summary.is_foreign && hole != summary.addresses) {
        ++summary.holes;
        summary.hole_bytes += hole.size;
      }
      return true;
    });
  }
}

}  // namespace tenure::adapters
