// Counts the stored prefix of a request's keys, and asks the shared tiers about keys that the other
// tiers lack. Their answers are cached in `TierState::known_blocks`. Needs the store's mutex.
#pragma once

#include "tiers/store/call.hpp"
#include "tiers/store/router.hpp"

namespace tenure::store {

class PrefixLookup {
 public:
  PrefixLookup(const CommonState& common, TierStack& tiers, Reclaimer& reclaimer,
               PresenceChecks& checks)
      : common_(common), tiers_(tiers), reclaimer_(reclaimer), checks_(checks) {}

  // This is the use that the statistics count, and that eviction learns from.
  std::size_t count_hits(Call& call, Key space, std::span<const Key> keys);
  std::uint64_t keys_looked_up() const noexcept { return keys_looked_up_; }

  // The same count, of which nothing else hears.
  std::size_t peek(Call& call, Key space, std::span<const Key> keys);

  // Asks about the keys from `first` on that no other tier has, up to the first miss.
  void query_shared(Call& call, Key space, std::span<const Key> keys, std::size_t first, Need need);

  // How many of the leading ids one shared tier has. An optional query gives up on a tier that does
  // not answer, since the caller can use what the other tiers have, or compute the rest.
  std::size_t query(Call& call, TierState& tier, std::span<const BlockId> ids, Need need);

 private:
  const CommonState& common_;
  TierStack& tiers_;
  Reclaimer& reclaimer_;
  PresenceChecks& checks_;
  std::uint64_t keys_looked_up_ = 0;
};

}  // namespace tenure::store
