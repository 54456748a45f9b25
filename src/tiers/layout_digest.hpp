// What an external tier records of the layout that a block was written in.
#pragma once

#include <span>
#include <string_view>

#include "tenure/tiers/layout.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

// The digest for a store whose tiers in memory have these shapes. It covers the numbers of layers
// and parts, and the type and shape of one part. Digests are stored, so this never changes. Throws
// `invalid_configuration` if two shapes contradict each other.
LayoutDigest layout_digest(std::span<const BlockShape> shapes);

// The digest of a layout's description in words. It is never `any_layout`.
LayoutDigest layout_digest(std::string_view description);

}  // namespace tenure
