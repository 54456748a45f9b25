// What a `Tier` holds: a function that opens it once the block size is known.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "tenure/tiers/tier.hpp"
#include "tiers/memory_claim.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

class Store;
struct StoreOptions;

// Exactly one of the functions is set.
struct Tier::Factory {
  std::function<Layout(std::size_t block_size, MemoryClaim& claim)> memory{};
  std::function<std::shared_ptr<TierBackend>(std::size_t block_size)> backend{};
  std::function<std::shared_ptr<Store>(const StoreOptions&)> store{};  // a server's, with all tiers
  std::size_t size = 0;
  bool is_borrowed = false;  // whether the memory belongs to the caller
};

inline Tier make_tier(Tier::Factory factory) {
  return Tier(std::make_shared<const Tier::Factory>(std::move(factory)));
}

}  // namespace tenure
