#include "verdict/breakdown.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/arithmetic.hpp"
#include "verdict/holders.hpp"
#include "verdict/segments.hpp"

namespace tenure::verdict {
namespace {

using BlockState = trace::Segment::Block::State;

struct Level {
  std::size_t now = 0;
  std::size_t peak = 0;

  void change(std::size_t size, bool up) {
    now = up ? now + size : now - size;
    peak = std::max(peak, now);
  }
};

// What the peak would be with sizes rounded, and with streams that share nothing.
std::pair<std::size_t, std::size_t> other_peaks(const trace::Trace& trace) {
  Level rounded;
  std::map<Stream, Level> streams;
  std::vector<Level*> homes(trace.sizes.size());
  for (const trace::Event& event : trace.events) {
    if (event.action != trace::Event::Action::use) {
      const bool up = event.action == trace::Event::Action::allocate;
      homes[event.block] = up ? &streams[event.stream] : homes[event.block];
      homes[event.block]->change(trace.sizes[event.block], up);
      rounded.change(align_up(trace.sizes[event.block], block_unit), up);
    }
  }
  std::size_t apart = 0;
  for (const auto& [stream, level] : streams) {
    apart = saturating_add(apart, level.peak);
  }
  return {rounded.peak, apart};
}

// The ends of segments that no block ever reached. The model has released nothing, and the pages of
// an expandable segment are neighbours.
std::size_t untouched_bytes(const trace::Trace& trace, const replay::Layout& model) {
  std::vector<Address> starts;
  std::vector<Address> ends;
  for (const replay::Span& span : model.spans) {
    if (ends.empty() || ends.back() != span.address) {
      starts.push_back(span.address);
      ends.emplace_back();
    }
    ends.back() = span.address + span.size;
  }
  std::vector<Address> reached = starts;
  for (std::size_t block = 0; block < model.addresses.size(); ++block) {
    const Address address = model.addresses[block];
    Address& mark = reached[std::upper_bound(ends.begin(), ends.end(), address) - ends.begin()];
    mark = std::max(mark, address + align_up(trace.sizes[block], block_unit));
  }
  std::size_t bytes = 0;
  for (std::size_t segment = 0; segment < ends.size(); ++segment) {
    bytes += ends[segment] - reached[segment];
  }
  return bytes;
}

std::size_t cached_at_start(const trace::Trace& trace) {
  std::size_t bytes = trace.recorded_reserved.empty() ? 0 : trace.recorded_reserved.front().bytes;
  for (std::size_t block = 0; block < trace.live_at_start; ++block) {
    bytes = saturating_subtract(bytes, trace.sizes[block]);
  }
  return bytes;
}

Stream stream_with_most(const std::vector<trace::Segment>& segments) {
  std::map<Stream, std::pair<std::size_t, std::size_t>> shares;  // live, and reserved
  for (const trace::Segment& segment : segments) {
    auto& [live, reserved] = shares[segment.stream];
    reserved += segment.size;
    for (const trace::Segment::Block& block : segment.blocks) {
      live += block.requested;
    }
  }
  const auto most =
      std::max_element(shares.begin(), shares.end(),
                       [](const auto& a, const auto& b) { return a.second < b.second; });
  return most == shares.end() ? Stream{} : most->first;
}

// The part of a free block that `empty_cache` would give back.
std::size_t releasable(const trace::Segment& segment, const trace::Segment::Block& block) {
  if (!segment.expandable) {
    return block.size == segment.size ? block.size : 0;
  }
  const std::size_t page = segment.small ? small_segment_size : large_page_size;
  const std::size_t start = block.address - segment.address;
  return page * saturating_subtract((start + block.size) / page, divide_up(start, page));
}

void add_free_block(Breakdown& parts, const trace::Segment& segment,
                    const trace::Segment::Block& block) {
  const bool tail = &block == &segment.blocks.back() && block.size < segment.size;
  if (tail && !segment.small && !segment.expandable && block.size < small_segment_size) {
    parts.rounding += block.size;  // of the segment, to whole pages
    return;
  }
  const std::size_t cached = std::min(releasable(segment, block), block.size);
  parts.cached += cached;
  parts.fragmentation += block.size - cached;
}

}  // namespace

std::size_t Breakdown::bytes_of(Cause cause) const noexcept {
  switch (cause) {
    case Cause::live_data:
      return live;
    case Cause::fragmentation:
      return fragmentation;
    case Cause::rounding:
      return rounding;
    case Cause::stranded:
      return stranded;
    case Cause::private_pools:
      return private_pools;
    case Cause::cached:
      return cached;
    default:
      return 0;
  }
}

Cause Breakdown::largest_waste() const noexcept {
  return std::max(
      {Cause::rounding, Cause::fragmentation, Cause::stranded, Cause::private_pools, Cause::cached},
      [&](Cause a, Cause b) { return bytes_of(a) < bytes_of(b); });
}

Breakdown break_down_peak(const trace::Trace& trace, const replay::Layout& model) {
  const std::size_t live = trace.peak_live_bytes;
  const std::size_t modelled = std::max(model.peak_reserved_bytes(), live);
  const std::size_t reserved =
      std::max(trace.recorded_peak_reserved_bytes.value_or(modelled), live);
  std::size_t left = std::min(modelled, reserved) - live;
  const auto take = [&](std::size_t bytes) {
    bytes = std::min(bytes, left);
    left -= bytes;
    return bytes;
  };
  const auto [rounded, apart] = other_peaks(trace);
  const std::size_t pending = pending_bytes(trace, peak_position(trace));
  Breakdown parts{.live = live - pending, .pending = pending};
  const std::size_t in_private_pools = break_down_segments(trace.segments, nullptr).private_pools;
  parts.private_pools = take(in_private_pools);
  parts.stranded = pending + take(apart - live);
  parts.rounding = take(rounded - live + untouched_bytes(trace, model));
  parts.fragmentation = left;

  left = saturating_subtract(reserved, modelled);
  parts.private_pools += take(in_private_pools - parts.private_pools);
  parts.cached = take(cached_at_start(trace));
  parts.fragmentation += left;
  return parts;
}

Breakdown break_down_segments(const std::vector<trace::Segment>& segments,
                              const trace::Refusal* request) {
  const Stream stream = request != nullptr ? request->stream : stream_with_most(segments);
  Breakdown parts{.largest_hole = 0};
  for (const trace::Segment& segment : segments) {
    for (const trace::Segment::Block& block : segment.blocks) {
      if (block.state == BlockState::live) {
        parts.live += std::min(block.requested, block.size);
        parts.rounding += saturating_subtract(block.size, block.requested);
      } else if (block.state == BlockState::free && segment.is_private()) {
        parts.private_pools += block.size;
      } else if (block.state == BlockState::pending_free || segment.stream != stream) {
        parts.stranded += block.size;
        parts.pending += block.state == BlockState::pending_free ? block.size : 0;
      } else {
        add_free_block(parts, segment, block);
        if (request == nullptr || segment.small == (request->size <= small_block_size)) {
          parts.largest_hole = std::max(*parts.largest_hole, block.size);
        }
      }
    }
  }
  return parts;
}

std::size_t pending_bytes(const trace::Trace& trace, std::size_t position) {
  std::size_t bytes = 0;
  for (const trace::BlockId block : pending_blocks(trace, position)) {
    bytes += trace.sizes[block];
  }
  return bytes;
}

}  // namespace tenure::verdict
