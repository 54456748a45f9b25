// What a `Tier` holds: the way to open it, once the size of a block is known.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "tenure/tiers/tier.hpp"
#include "tiers/memory_claim.hpp"
#include "tiers/outer_tier.hpp"

namespace tenure {

// Exactly one of the two functions is set.
struct Tier::Opener {
  std::function<Layout(std::size_t block_size, MemoryClaim& claim)> memory{};
  std::function<std::shared_ptr<OuterTier>(std::size_t block_size)> outer{};
  bool is_borrowed = false;
};

inline Tier make_tier(Tier::Opener opener) {
  return Tier(std::make_shared<const Tier::Opener>(std::move(opener)));
}

}  // namespace tenure
