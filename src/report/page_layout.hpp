// One allocator's line in the page's chart, and its map, as members of a JSON object.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "replay/layout.hpp"

namespace tenure::report {

using Column = std::vector<std::uint64_t>;

// The page shows the blocks that were live at the start as there from its first moment.
inline std::size_t moment_at(const trace::Trace& trace, std::size_t position) {
  return saturating_subtract(position, trace.live_at_start);
}

std::string curve_fields(const trace::Trace& trace, const replay::Layout& layout);

// Addresses become offsets, by closing the gaps that nothing ever covers.
std::string map_fields(const trace::Trace& trace, const replay::Layout& layout);

}  // namespace tenure::report
