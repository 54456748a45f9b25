#include "tiers/store/requests.hpp"

namespace tenure::store {
namespace {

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

// A disk is idle until the first drafts are committed, and can write them while the next are
// filled.
std::size_t Requests::most_drafts() const noexcept {
  const std::size_t round = std::max<std::size_t>(16 * MiB / tiers_.options().block_size, 4);
  return tiers_.local().empty() ? fair_share() : std::min(fair_share(), round);
}

bool Requests::is_stored(const BlockId& id, LayoutDigest layout) const noexcept {
  return tiers_.has_reliable_copy(id) && !tiers_.has_other_layout(id, layout);
}

// A draft is not listed, so eviction cannot tell that it needs the blocks before it. Each is
// therefore claimed as if it followed `anchor`, the latest key that is no draft.
void Requests::reserve(Call& call, const Blocks& blocks, HeldSlots& held) {
  if (!layouts_match(blocks.layout, tiers_.layout())) {
    throw Error(ErrorCode::invalid_argument,
                "the blocks have another layout than the store's tier on the caller's memory");
  }
  TierState& tier = tiers_.lending_tier();
  const Need need = tiers_.all().size() == 1 ? Need::optional : Need::required;
  make_entries(held, blocks.keys.size());
  std::optional<Key> anchor = blocks.chained ? blocks.parent : std::nullopt;
  const std::size_t most = most_drafts();
  for (std::size_t i = 0, left = most; i < blocks.keys.size() && left != 0; ++i) {
    const BlockId id = blocks.id(i);
    if (is_stored(id, blocks.layout)) {
      tiers_.refresh(id, blocks.parent_of(i));
      checks_.note_repeated_put(id);
      add_entry(held, no_slot, BlockStatus::already_stored);
    } else if (left == most) {
      add_entry(held, holds_.hold_draft(call, tier, id, anchor, need), BlockStatus::no_room);
    } else if (const SlotTable::Claim claim = router_.claim_slot(tier, id, anchor, need);
               claim.room == SlotTable::Room::found) {
      tier.table.hold(claim.slot);
      add_entry(held, claim.slot, BlockStatus::done);
    } else {
      break;
    }
    if (held.slots.back() != no_slot) {
      --left;
    } else if (blocks.chained) {
      anchor = id.key;
    }
  }
}

// A block in another layout is replaced, or its key would be a miss for this caller for ever.
void Requests::commit(Call& call, const Blocks& blocks, HeldSlots& drafts) {
  TierState& tier = tiers_.lending_tier();
  for (std::size_t i = 0; i < drafts.slots.size(); ++i) {
    const BlockId id = blocks.id(i);
    if (Slot& draft = drafts.slots[i]; draft != no_slot && !is_stored(id, blocks.layout)) {
      const Slot held =
          publisher_.publish(call, tier, draft, id, blocks.parent_of(i), blocks.layout);
      if (held != draft) {
        holds_.release(tier, std::exchange(draft, held));
      }
    }
  }
  for (std::size_t i = 0; i < drafts.slots.size(); ++i) {
    if (drafts.slots[i] != no_slot) {
      publisher_.await_write_back(call, blocks.id(i));
    }
  }
  holds_.release(tier, drafts.slots);
}

void Requests::acquire(Call& call, const Blocks& blocks, HeldSlots& held) {
  const std::size_t count = std::min(blocks.keys.size(), fair_share());
  make_entries(held, count);
  held.layouts.reserve(count);
  checks_.start_round_if_due();
  add_ready(blocks, count, held);
  const std::size_t next = held.slots.size();
  if (next == blocks.keys.size()) {
    return;
  }
  // No more loads start than their queue takes, so that the caller does not wait for the last.
  TierState& tier = tiers_.lending_tier();
  Blocks ahead = blocks;
  ahead.parent = blocks.parent_of(next);
  ahead.keys = blocks.keys.subspan(
      next, std::min({blocks.keys.size() - next, fair_share(), tiers_.options().queue}));
  loader_.prefetch(call, tier, ahead, Need::soon);
  if (next == 0) {
    add_lease(blocks, loader_.load(call, tier, blocks.id(0), blocks.layout), held);
    add_ready(blocks, count, held);
  }
}

// Adds the entries that take no waiting.
void Requests::add_ready(const Blocks& blocks, std::size_t count, HeldSlots& held) {
  TierState& tier = tiers_.lending_tier();
  while (held.slots.size() < count) {
    const BlockId id = blocks.id(held.slots.size());
    const Slot slot = tier.table.find(id);
    if (is_missing(id, blocks.layout)) {
      add_lease(blocks, no_slot, held);
    } else if (slot != no_slot && tier.table[slot].state == SlotState::ready &&
               tiers_.holder(id) != nullptr) {
      tier.table.hold(slot);
      add_lease(blocks, slot, held);
    } else {
      return;
    }
  }
}

// Whether that is known without asking a shared tier.
bool Requests::is_missing(const BlockId& id, LayoutDigest layout) const noexcept {
  return !layouts_match(layout, tiers_.layout()) || tiers_.has_other_layout(id, layout) ||
         (tiers_.shared().empty() && tiers_.holder(id) == nullptr);
}

// Takes over the hold on the next key's slot, if there is one.
void Requests::add_lease(const Blocks& blocks, Slot slot, HeldSlots& held) {
  TierState& tier = tiers_.lending_tier();
  if (slot != no_slot && !layouts_match(tier.table.layout(slot), blocks.layout)) {
    holds_.release(tier, std::exchange(slot, no_slot));
  }
  if (slot != no_slot) {
    const BlockId id = blocks.id(held.slots.size());
    tiers_.refresh(id, {});
    checks_.note_hit(id);
  }
  add_entry(held, slot, BlockStatus::missing);
  held.layouts.push_back(slot != no_slot ? tier.table.layout(slot) : any_layout);
}

}  // namespace tenure::store
