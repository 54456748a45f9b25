// The calls that serve many blocks of one request at once, as `Store` describes them.
//
// Each adds its holds to a `HeldSlots` that outlives the call, so none is lost if a wait throws.
// Needs the store's mutex.
#pragma once

#include "tiers/store.hpp"
#include "tiers/store/loader.hpp"

namespace tenure::store {

class Requests {
 public:
  Requests(TierStack& tiers, PresenceChecks& checks, Router& router, Holds& holds,
           Publisher& publisher, Loader& loader)
      : tiers_(tiers),
        checks_(checks),
        router_(router),
        holds_(holds),
        publisher_(publisher),
        loader_(loader) {}

  void reserve(Call& call, const Blocks& blocks, HeldSlots& held);
  void commit(Call& call, const Blocks& blocks, HeldSlots& drafts);
  void acquire(Call& call, const Blocks& blocks, HeldSlots& held);

 private:
  // The most slots that one call holds, so that several callers cannot fill the tier.
  std::size_t fair_share() const noexcept;
  std::size_t most_drafts() const noexcept;

  bool is_stored(const BlockId& id, LayoutDigest layout) const noexcept;
  bool is_missing(const BlockId& id, LayoutDigest layout) const noexcept;
  void add_ready(const Blocks& blocks, std::size_t count, HeldSlots& held);
  void add_lease(const Blocks& blocks, Slot slot, HeldSlots& held);

  TierStack& tiers_;
  PresenceChecks& checks_;
  Router& router_;
  Holds& holds_;
  Publisher& publisher_;
  Loader& loader_;
};

}  // namespace tenure::store
