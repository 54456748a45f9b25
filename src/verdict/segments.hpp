// Rebuilds what a snapshot of PyTorch's allocator would have shown at an earlier moment.
#pragma once

#include <cstddef>
#include <vector>

#include "replay/layout.hpp"
#include "trace/trace.hpp"

namespace tenure::verdict {

// PyTorch's units.
inline constexpr std::size_t block_unit = 512;
inline constexpr std::size_t small_block_size = MiB;
inline constexpr std::size_t small_segment_size = 2 * MiB;
inline constexpr std::size_t large_page_size = 20 * MiB;

// As a request at `position` finds them: what goes back there is gone, and what is taken there has
// not come yet. Empty if the layout has no spans, or a live block lies outside them.
std::vector<trace::Segment> segments_at(const trace::Trace& trace, const replay::Layout& layout,
                                        std::size_t position, bool expandable);

// Those that are live at `position` although the program has let go of them, in order.
std::vector<trace::BlockId> pending_blocks(const trace::Trace& trace, std::size_t position);

}  // namespace tenure::verdict
