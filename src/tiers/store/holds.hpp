// Gets callers their holds on the slots of the tiers in memory, and waits for room or for a block.
//
// A result of `no_slot` holds nothing. A call that holds a slot waits only for transfers, and never
// for another hold to end, so calls cannot deadlock. Needs the store's mutex.
#pragma once

#include "tiers/store/prefix_lookup.hpp"

namespace tenure::store {

class Holds {
 public:
  Holds(TierStack& tiers, Router& router, Monitor& monitor, StallDetector& stalls,
        PrefixLookup& lookup)
      : tiers_(tiers), router_(router), monitor_(monitor), stalls_(stalls), lookup_(lookup) {}

  // Holds a slot for the caller to write. `no_slot` if the tier declines an optional block.
  Slot hold_draft(Call& call, TierState& tier, const BlockId& id, const std::optional<Key>& parent,
                  Need need);

  // Holds the block's slot, and waits if it is arriving. `no_slot` if the tier lacks the block, if
  // its transfer fails, or if that waits for a stalled disk although another tier has the block.
  Slot hold_block(Call& call, TierState& tier, const BlockId& id);

  void release(TierState& tier, Slot slot) noexcept {
    tier.table.release(slot);
    monitor_.wake_callers();
  }

  void release(TierState& tier, std::span<const Slot> slots) noexcept {
    for (const Slot slot : slots) {
      if (slot != no_slot) {
        tier.table.release(slot);
      }
    }
    monitor_.wake_callers();
  }

  // Returns false once the timeout has run out. A tier that is not busy has only held and slow
  // slots, so a prefetch may have to give its slot up.
  bool wait_for_room(Call& call, TierState& tier, bool is_busy) {
    return is_busy ? call.wait_for_transfers() : stalls_.cancel_a_prefetch(tier) || call.wait();
  }

  [[noreturn]] void throw_no_room(const TierState& tier) const;

 private:
  bool bypass(Call& call, const BlockId& id, TierSet stalled);

  TierStack& tiers_;
  Router& router_;
  Monitor& monitor_;
  StallDetector& stalls_;
  PrefixLookup& lookup_;
};

}  // namespace tenure::store
