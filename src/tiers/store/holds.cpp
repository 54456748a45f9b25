#include "tiers/store/holds.hpp"

namespace tenure::store {
namespace {

TierSet stalled_holders(const TierStack& tiers, const BlockId& id) noexcept {
  TierSet stalled;
  for (const TierState* tier : tiers.local()) {
    stalled[tier->number] = tier->has(id) && tier->loads.is_stalled();
  }
  return stalled;
}

}  // namespace

Slot Holds::hold_draft(Call& call, TierState& tier, const BlockId& id,
                       const std::optional<Key>& parent, Need need) {
  for (;;) {
    const auto [room, slot, evicted] = router_.claim_slot(tier, id, parent, need);
    if (room == SlotTable::Room::found) {
      tier.table.hold(slot);
      return slot;
    }
    if (room == SlotTable::Room::declined) {
      return no_slot;
    }
    if (!wait_for_room(call, tier, room == SlotTable::Room::busy)) {
      throw_no_room(tier);
    }
  }
}

Slot Holds::hold_block(Call& call, TierState& tier, const BlockId& id) {
  const Slot slot = tier.table.find(id);
  if (slot == no_slot) {
    return no_slot;
  }
  tier.table.hold(slot);
  Undo undo([&] { release(tier, slot); });
  for (bool tried_bypass = false; tier.table[slot].state == SlotState::arriving;) {
    const TierSet stalled = !tried_bypass && tier.awaits_slow_load(slot)
                                ? stalled_holders(tiers_, id) & ~call.avoided
                                : TierSet();
    tried_bypass = tried_bypass || stalled.any();
    if (stalled.any() && bypass(call, id, stalled)) {
      return no_slot;
    }
    if (stalled.none() && !call.wait()) {
      throw Error(ErrorCode::operation_failed,
                  "block " + to_string(id.key) + " did not reach " + tier.title() + " in " +
                      std::to_string(tiers_.options().timeout.count()) + " ms");
    }
  }
  if (tier.table[slot].state != SlotState::ready) {
    return no_slot;
  }
  undo.dismiss();
  return slot;
}

// If another external tier has the block, the call avoids the stalled ones from now on, and the
// slots that wait for them to load the block are no longer listed.
bool Holds::bypass(Call& call, const BlockId& id, TierSet stalled) {
  const auto has_block = [&](TierState* tier) {
    return !tier->in_memory() && !(stalled | call.avoided)[tier->number] &&
           (tier->shared ? lookup_.query(call, *tier, {&id, 1}, Need::optional) != 0
                         : tier->has(id));
  };
  if (std::ranges::none_of(tiers_.all(), has_block)) {
    return false;
  }
  call.avoided |= stalled;
  call.restart_timeout();
  for (TierState* tier : tiers_.in_memory()) {
    if (const Slot slot = tier->table.find(id); slot != no_slot && tier->awaits_slow_load(slot)) {
      tier->table.unlist(slot);
    }
  }
  return true;
}

void Holds::throw_no_room(const TierState& tier) const {
  const SlotTable& table = tier.table;
  const std::size_t drafts = table.drafts();
  throw OutOfMemory(
      ErrorCode::out_of_memory,
      (tiers_.is_buffer(tier) ? "the store's buffer" : tier.title()) + " had no room for " +
          std::to_string(tiers_.options().timeout.count()) + " ms: of its " +
          std::to_string(table.capacity()) + " blocks, " + std::to_string(table.held() - drafts) +
          " are leased, " + std::to_string(drafts) + " are drafts and " +
          std::to_string(table.owned() - table.held()) + " wait for transfers" +
          (table.owned() != table.capacity() ? "; blocks of other sizes hold the rest" : ""));
}

}  // namespace tenure::store
