#include "trace/private_segments.hpp"

#include <algorithm>
#include <map>

namespace tenure::trace {

std::vector<PrivateSegment> find_private_segments(const Trace& trace) {
  std::vector<PrivateSegment> found;
  if (trace.sizes.empty() || std::none_of(trace.segments.begin(), trace.segments.end(),
                                          [](const Segment& one) { return one.is_private(); })) {
    return found;
  }
  // Its addresses may have been another segment's before.
  std::map<Address, BlockId> taken_at;
  std::size_t position = 0;
  BlockId blocks = 0;
  for (const SegmentChange& change : trace.segment_changes) {
    for (; position < change.position; ++position) {
      blocks += trace.events[position].action == Event::Action::allocate ? 1 : 0;
    }
    taken_at[change.address] = std::min(blocks, static_cast<BlockId>(trace.sizes.size() - 1));
  }
  for (const Segment& segment : trace.segments) {
    if (segment.is_private() && segment.size != 0) {
      found.push_back({segment.address, segment.size, taken_at[segment.address]});
    }
  }
  // Each waits for its first block, if it has one, so that a refusal names a request of its own.
  std::vector<bool> has_block(found.size());
  for (BlockId block = 0; block < trace.sizes.size(); ++block) {
    if (const auto index = private_segment_of(trace, found, block); index && !has_block[*index]) {
      has_block[*index] = true;
      found[*index].first_block = block;
    }
  }
  return found;
}

std::optional<std::size_t> private_segment_of(const Trace& trace,
                                              const std::vector<PrivateSegment>& segments,
                                              BlockId block) {
  const Address address = block < trace.addresses.size() ? trace.addresses[block] : 0;
  const auto above = std::partition_point(
      segments.begin(), segments.end(),
      [&](const PrivateSegment& segment) { return segment.address <= address; });
  if (address == 0 || above == segments.begin()) {
    return std::nullopt;
  }
  const PrivateSegment& segment = *std::prev(above);
  const std::size_t offset = address - segment.address;
  const bool inside = offset < segment.size && trace.sizes[block] <= segment.size - offset;
  return inside && block >= segment.first_block
             ? std::optional(static_cast<std::size_t>(above - segments.begin()) - 1)
             : std::nullopt;
}

}  // namespace tenure::trace
