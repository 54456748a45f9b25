// What a tier outside memory records of the layout that a block was written in.
#pragma once

#include <span>

#include "tenure/tiers/layout.hpp"
#include "tiers/outer_tier.hpp"

namespace tenure {

// Of a store whose tiers in memory have these shapes. It covers the numbers of layers and parts,
// and the type and shape of one part. Tags are stored, so this never changes. Throws
// `invalid_configuration` if two shapes contradict each other.
LayoutTag layout_tag(std::span<const BlockShape> shapes);

}  // namespace tenure
