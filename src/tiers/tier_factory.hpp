// What a `Tier` holds: how to open it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "tenure/tiers/tier.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

class Store;
struct StoreOptions;

// Exactly one of these is set, and `size` goes with `source`.
struct Tier::Factory {
  std::shared_ptr<Source> source{};
  std::size_t size = 0;
  std::optional<Layout> layout{};  // on the caller's memory

  // A shared tier, or a local one that serves a single block size.
  std::function<std::shared_ptr<TierBackend>(std::size_t block_size)> backend{};

  // A local tier for several sizes. It is given the store's own, which may be 0.
  std::function<std::unique_ptr<BackendSet>(std::size_t block_size)> backends{};

  // Beside `backend`, for a server: where it is the only tier, it is the whole store.
  std::function<std::shared_ptr<Store>(const StoreOptions&)> store{};
};

inline Tier make_tier(Tier::Factory factory) {
  return Tier(std::make_shared<const Tier::Factory>(std::move(factory)));
}

}  // namespace tenure
