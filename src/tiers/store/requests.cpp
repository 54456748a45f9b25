#include "tiers/store/requests.hpp"

namespace tenure::store {
namespace {

std::optional<Key> parent_in(const Blocks& blocks, std::size_t index) noexcept {
  return !blocks.chained ? std::nullopt : index != 0 ? blocks.keys[index - 1] : blocks.parent;
}

void make_entries(HeldSlots& held, std::size_t count) {
  held.slots.reserve(count);
  held.statuses.reserve(count);
}

void add_entry(HeldSlots& held, Slot slot, BlockStatus otherwise) {
  held.slots.push_back(slot);
  held.statuses.push_back(slot != no_slot ? BlockStatus::done : otherwise);
}

}  // namespace

std::size_t Requests::fair_share() const noexcept {
  return std::max<std::size_t>(tiers_.lending_tier().table.capacity() / 4, 1);
}

void Requests::reserve(Call& call, const Blocks& blocks, HeldSlots& held) {
  TierState& tier = tiers_.lending_tier();
  const Need need = tiers_.all().size() == 1 ? Need::optional : Need::required;
  make_entries(held, blocks.keys.size());
  for (std::size_t i = 0, drafts = 0; i < blocks.keys.size() && drafts < fair_share(); ++i) {
    const BlockId id = blocks.id(i);
    const std::optional<Key> parent = parent_in(blocks, i);
    if (tiers_.has_reliable_copy(id)) {
      tiers_.refresh(id, parent);
      checks_.note_repeated_put(id);
      add_entry(held, no_slot, BlockStatus::already_stored);
    } else if (drafts == 0) {
      add_entry(held, holds_.hold_draft(call, tier, id, parent, need), BlockStatus::no_room);
      drafts += held.slots.back() != no_slot ? 1 : 0;
    } else if (const auto claim = router_.claim_slot(tier, id, parent, need);
               claim.room == SlotTable::Room::found) {
      tier.table.hold(claim.slot);
      add_entry(held, claim.slot, {});
      ++drafts;
    } else {
      break;
    }
  }
}

void Requests::commit(Call& call, const Blocks& blocks, HeldSlots& drafts) {
  TierState& tier = tiers_.lending_tier();
  for (std::size_t i = 0; i < drafts.slots.size(); ++i) {
    Slot& slot = drafts.slots[i];
    if (slot != no_slot && !tiers_.has_reliable_copy(blocks.id(i))) {
      const Slot held = publisher_.publish(call, tier, slot, blocks.id(i), parent_in(blocks, i));
      if (held != slot) {
        holds_.release(tier, std::exchange(slot, held));
      }
      publisher_.await_write_back(call, blocks.id(i));
    }
  }
}

void Requests::acquire(Call& call, const Blocks& blocks, HeldSlots& held) {
  TierState& tier = tiers_.lending_tier();
  const std::size_t count = std::min(blocks.keys.size(), fair_share());
  make_entries(held, count);
  loader_.prefetch(call, tier, blocks.space, blocks.keys.first(count));
  for (std::size_t i = 0; i < count; ++i) {
    const Slot slot = tier.table.find(blocks.id(i));
    if (i != 0 && slot != no_slot && tier.table[slot].state == SlotState::arriving) {
      break;
    }
    add_entry(held, loader_.load(call, tier, blocks.id(i)), BlockStatus::missing);
  }
}

}  // namespace tenure::store
