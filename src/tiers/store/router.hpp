// Decides each copy between tiers: its source, its target slot and its queue. It never waits.
//
// A copy is decided in the call that causes it. The block is listed in its new slot at once, as
// arriving, and a worker brings the bytes later, so hits do not depend on timing. A copy may read a
// slot that is itself still arriving, and then runs after that earlier copy. Needs the store's
// mutex.
#pragma once

#include "tiers/store/tier_share.hpp"

namespace tenure::store {

enum class Need {
  optional,  // gives up if every slot is held, or has one of the blocks before this one
  soon,      // evicts those blocks too, but waits for no hold to end
  required,
};

enum class Routed {
  there,  // the tier has the block, or it is on its way
  no_source,
  declined,  // only the blocks before this one could make room
  held,      // every slot is held
  busy,      // the queue is full, or the block to evict is in a transfer
  too_slow,  // the source waits for a slow tier, which must not hold up an external tier's queue
};

class Router {
 public:
  Router(TierStack& tiers, Reclaimer& reclaimer, WriteBacklog& backlog, TierShares& shares)
      : tiers_(tiers), reclaimer_(reclaimer), backlog_(backlog), shares_(shares) {}

  // Takes a slot for the block, and evicts blocks of any size if it must.
  SlotTable::Claim claim_slot(TierState& tier, const BlockId& id, const std::optional<Key>& parent,
                              Need need);

  // Queues a copy of `job.id` to `job.to`, if that can be done at once.
  Routed submit(Job job, Need need, TierSet avoided = {});

  // Sends a block that the caller holds in `from` to the later tiers in memory and to the local
  // tiers, or defers that. Only a new block goes to the shared tiers too.
  void write_back(const BlockId& id, const std::optional<Key>& parent, const TierState& from,
                  bool is_new) noexcept;

  // Queues the deferred writes that there is room for. Returns whether any left the backlog.
  bool submit_deferred(TierState& tier) noexcept;

 private:
  Routed enqueue(const Job& job, Need need, bool slow);
  Routed submit_write(const Job& write) noexcept;

  TierStack& tiers_;
  Reclaimer& reclaimer_;
  WriteBacklog& backlog_;
  TierShares& shares_;
};

}  // namespace tenure::store
