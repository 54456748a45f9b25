#include "verdict/segments.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "replay/player.hpp"
#include "verdict/holders.hpp"

namespace tenure::verdict {
namespace {

using Piece = trace::Segment::Block;

std::vector<trace::Segment> empty_segments(const trace::Trace& trace, const replay::Layout& layout,
                                           std::size_t position, bool expandable) {
  std::vector<trace::Segment> segments;
  for (const replay::Span& span : layout.spans) {
    if ((span.begin >= position && span.begin != 0) || span.end <= position) {
      continue;
    }
    if (expandable && !segments.empty() && segments.back().stream == span.stream &&
        segments.back().address + segments.back().size == span.address) {
      segments.back().size += span.size;
      continue;
    }
    trace::Segment& segment = segments.emplace_back();
    segment.address = span.address;
    segment.size = span.size;
    segment.stream = span.stream;
    segment.small = span.size == small_segment_size;
    segment.expandable = expandable;
    // Events do not say which pool a segment is of, but the final state does.
    const auto last = std::partition_point(
        trace.segments.begin(), trace.segments.end(),
        [&](const trace::Segment& other) { return other.address < span.address; });
    if (span.end == replay::Span::never && last != trace.segments.end() &&
        last->address == span.address) {
      segment.pool = last->pool;
    } else if (span.stream == replay::private_pool_stream) {
      segment.pool = {0, 1};
    }
  }
  return segments;
}

// A rest of up to 1 MiB is never split off a large block.
void fill_up_to(trace::Segment& segment, Address end) {
  std::vector<Piece>& pieces = segment.blocks;
  const Address start =
      pieces.empty() ? segment.address : pieces.back().address + pieces.back().size;
  if (end <= start) {
    return;
  }
  if (!pieces.empty() && !segment.small && !segment.expandable && end - start <= small_block_size) {
    pieces.back().size += end - start;
  } else {
    pieces.push_back({start, end - start});
  }
}

}  // namespace

std::vector<trace::Segment> segments_at(const trace::Trace& trace, const replay::Layout& layout,
                                        std::size_t position, bool expandable) {
  std::vector<trace::BlockId> live = live_blocks(trace, position);
  if (!live.empty() && live.back() >= layout.addresses.size()) {
    return {};
  }
  std::sort(live.begin(), live.end(), [&](trace::BlockId a, trace::BlockId b) {
    return layout.addresses[a] < layout.addresses[b];
  });
  const std::vector<trace::BlockId> pending = pending_blocks(trace, position);
  std::vector<trace::Segment> segments = empty_segments(trace, layout, position, expandable);
  auto block = live.begin();
  for (trace::Segment& segment : segments) {
    const Address end = segment.address + segment.size;
    for (Address free = segment.address; block != live.end() && layout.addresses[*block] < end;
         ++block) {
      const Address address = layout.addresses[*block];
      const std::size_t size = trace.sizes[*block];
      if (address < free || size > end - address) {
        return {};
      }
      segment.small = size <= small_block_size;
      fill_up_to(segment, address);
      const bool let_go = std::binary_search(pending.begin(), pending.end(), *block);
      segment.blocks.push_back({address, std::min(align_up(size, block_unit), end - address), size,
                                let_go ? Piece::State::pending_free : Piece::State::live});
      free = address + segment.blocks.back().size;
    }
    fill_up_to(segment, end);
  }
  return block == live.end() ? segments : std::vector<trace::Segment>{};
}

std::vector<trace::BlockId> pending_blocks(const trace::Trace& trace, std::size_t position) {
  std::vector<bool> let_go(trace.sizes.size());
  for (const trace::DelayedFree& free : trace.delayed_frees) {
    let_go[free.block] = free.position <= position;
  }
  std::vector<trace::BlockId> blocks = live_blocks(trace, position);
  std::erase_if(blocks, [&](trace::BlockId block) { return !let_go[block]; });
  return blocks;
}

}  // namespace tenure::verdict
