// Turns a draft into a stored block, starts its write-back, and applies backpressure to the caller.
// Needs the store's mutex.
#pragma once

#include "tiers/store/holds.hpp"

namespace tenure::store {

class Publisher {
 public:
  Publisher(TierStack& tiers, Reclaimer& reclaimer, WriteBacklog& backlog, PresenceChecks& checks,
            Router& router, Holds& holds)
      : tiers_(tiers),
        reclaimer_(reclaimer),
        backlog_(backlog),
        checks_(checks),
        router_(router),
        holds_(holds) {}

  // Returns the held slot that has the block. That is the draft's own, with the draft's hold,
  // unless the tier has the block already. Copies in another layout are dropped.
  Slot publish(Call& call, TierState& tier, Slot draft, const BlockId& id,
               const std::optional<Key>& parent, LayoutDigest layout = any_layout) {
    Slot slot = no_slot;
    for (reclaimer_.drop_unfit_copies(id, layout); slot == no_slot && tier.has(id);) {
      slot = holds_.hold_block(call, tier, id);
      reclaimer_.drop_unfit_copies(id, layout);
    }
    const bool is_new = tiers_.holder(id) == nullptr;
    tiers_.refresh(id, parent);
    if (slot == no_slot) {
      slot = draft;
      tier.table.list(slot, id, parent, SlotState::ready,
                      layout != any_layout ? layout : tiers_.layout());
      tier.stats.written_bytes += tiers_.options().block_size;
    }
    router_.write_back(id, parent, tier, is_new);
    if (!is_new) {
      checks_.note_repeated_put(id);
    }
    return slot;
  }

  // Slows the caller, who holds the block, to the pace of the tiers that keep up.
  void await_write_back(Call& call, const BlockId& id) {
    while (backlog_.is_holding_up(id) && call.wait_for_transfers()) {
    }
  }

 private:
  TierStack& tiers_;
  Reclaimer& reclaimer_;
  WriteBacklog& backlog_;
  PresenceChecks& checks_;
  Router& router_;
  Holds& holds_;
};

}  // namespace tenure::store
