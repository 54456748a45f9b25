// Where in a hole a block goes, and how a block's token is laid out.
//
// All sizes share one space, so that small blocks fill the slivers between large ones and no page
// is set aside for one size. The danger is a tiny, long-lived block that pins a whole page between
// two large ones. So a tiny block goes to the far end of any big free range, and leaves next to
// itself the best fit for the tiny blocks that follow: they gather on few pages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "ranges/range_allocator.hpp"
#include "tenure/allocator.hpp"

namespace tenure::pool {

inline constexpr std::size_t tiny_size = 64 * KiB;
inline constexpr std::size_t cluster_size = 2 * MiB;

inline bool goes_to_far_end(const RangeAllocator& ranges, RangeId hole, std::size_t size) noexcept {
  // The tail has no far end, but a gap is only needed there once a large block has come between.
  const std::uint64_t neighbour =
      hole == RangeAllocator::tail ? ranges.size_below(hole) : ranges.range(hole).size / 2;
  return neighbour >= cluster_size / 2 && size <= tiny_size;
}

inline Range spot_in(const RangeAllocator& ranges, RangeId hole, std::size_t size) noexcept {
  const Range free = ranges.range(hole);
  if (!goes_to_far_end(ranges, hole, size)) {
    return {free.offset, size};
  }
  const std::uint64_t end =
      hole == RangeAllocator::tail ? align_up(free.offset + size, cluster_size) : free.end();
  return {end - size, size};
}

// A token's low half is a range id, or `stitched_bit` and a view's slot. Its high half is a tag,
// which the range or view holds too: a serial number, so that a stale token matches nothing, and
// the bytes added by rounding. The ranges under a view, and the busy ones, have `piece_tag`, which
// no block has.
inline constexpr std::uint32_t stitched_bit = RangeAllocator::max_id + 1;
inline constexpr std::uint32_t piece_tag = 0;

constexpr std::uint32_t make_tag(std::uint64_t serial, std::size_t padding) noexcept {
  return static_cast<std::uint32_t>(serial << 9 | 0x100 | padding);
}

constexpr std::size_t padding_of(std::uint32_t tag) noexcept {
  return tag & 0xff;
}

constexpr Block make_block(Address address, std::uint32_t id, std::uint32_t tag) noexcept {
  return {address, std::uint64_t{tag} << 32 | id};
}

constexpr std::uint32_t id_of(Block block) noexcept {
  return static_cast<std::uint32_t>(block.token);
}

constexpr std::uint32_t tag_of(Block block) noexcept {
  return static_cast<std::uint32_t>(block.token >> 32) | 0x100;
}

}  // namespace tenure::pool
