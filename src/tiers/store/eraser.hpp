// `erase` and `clear`: removes blocks from every table and queue, and waits until that is durable.
// Needs the store's mutex.
#pragma once

#include "tiers/store/flusher.hpp"
#include "tiers/store/tier_share.hpp"

namespace tenure::store {

class Eraser {
 public:
  Eraser(TierStack& tiers, Reclaimer& reclaimer, WriteBacklog& backlog, TierShares& shares,
         PresenceChecks& checks, Completions& completions, Monitor& monitor, Flusher& flusher)
      : tiers_(tiers),
        reclaimer_(reclaimer),
        backlog_(backlog),
        shares_(shares),
        checks_(checks),
        completions_(completions),
        monitor_(monitor),
        flusher_(flusher) {}

  // As `BlockStore` describes them, for one block size.
  bool erase(Call& call, const BlockId& id);
  std::size_t clear(Call& call, Key space);

 private:
  template <typename Match>
  void cancel_writes(TierState& tier, const Match& match) noexcept;

  bool forget(const BlockId& id) noexcept;
  std::size_t forget_namespace(Key space);

  TierStack& tiers_;
  Reclaimer& reclaimer_;
  WriteBacklog& backlog_;
  TierShares& shares_;
  PresenceChecks& checks_;
  Completions& completions_;
  Monitor& monitor_;
  Flusher& flusher_;
};

}  // namespace tenure::store
