// Turns strided tensors into the runs of a block.
#pragma once

#include <span>

#include "tenure/tiers/layout.hpp"
#include "tiers/layout_map.hpp"

namespace tenure {

// Throws `invalid_argument` for all that `Layout::strided` refuses, except for overlaps.
BlockMap map_of_strided(std::span<const StridedLayer> layers);

}  // namespace tenure
