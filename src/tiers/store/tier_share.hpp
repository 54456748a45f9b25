// One block size's share of one tier: it lets the tier's budget see the slot table, and add slots
// to it and take them away. Needs the store's mutex.
#pragma once

#include "tiers/store/write_backlog.hpp"

namespace tenure::store {

class TierShare final : public Occupant {
 public:
  TierShare(std::size_t size, TierState& tier, WriteBacklog& backlog) noexcept
      : Occupant(size), tier_(tier), table_(tier.table), backlog_(backlog) {}

  std::size_t slots() const noexcept override { return table_.owned(); }
  std::optional<Age> age(Slot slot) const noexcept override { return table_.age(slot); }
  bool is_followed(Slot slot) const noexcept override { return table_.is_followed(slot); }
  Slot vacant_slot() const noexcept override { return table_.vacant_slot(); }
  std::size_t reach() const noexcept override { return table_.reach(); }
  bool may_grow() const noexcept override { return table_.may_grow(); }
  void admit(Slot slot) override { table_.admit(slot); }

  // A size that has closed its backend can no longer give the space back.
  Slot victim() noexcept override {
    return tier_.in_memory() || tier_.backend ? table_.victim() : no_slot;
  }

  // The slot's next owner knows nothing of the device work that is queued on it.
  bool is_busy(Slot slot) override {
    return table_[slot].transfers != 0 || !tier_.fences.have_passed(slot);
  }

  void surrender(Slot slot) override {
    if (tier_.backend) {
      tier_.backend->vacate(slot);
    }
    const SlotTable::Record record = table_[slot];
    table_.surrender(slot);
    if (record.listed && tier_.in_memory()) {
      backlog_.note_eviction(record.id);
    }
  }

 private:
  TierState& tier_;
  SlotTable& table_;
  WriteBacklog& backlog_;
};

// The shares of one block size in all of its tiers.
class TierShares {
 public:
  TierShares(TierStack& tiers, WriteBacklog& backlog) : tiers_(tiers) {
    shares_.reserve(tiers.all().size());
    for (TierState* tier : tiers.all()) {
      shares_.emplace_back(tiers.options().block_size, *tier, backlog);
    }
  }

  void join() {
    for (const TierState* tier : tiers_.all()) {
      tier->budget().join(shares_[tier->number]);
    }
  }

  void leave() noexcept {
    for (const TierState* tier : tiers_.all()) {
      tier->budget().leave(shares_[tier->number]);
    }
  }

  // Gets the tier's table a free slot if its budget allows. Returns false if that has to wait.
  bool try_to_grow(TierState& tier) {
    SlotTable& table = tier.table;
    if (!table.wants_a_slot()) {
      return true;
    }
    const TierBudget::Grant grant = tier.budget().grow(shares_[tier.number]);
    if (grant == TierBudget::Grant::refused && tier.budget().is_shared()) {
      table.note_full();
    }
    return grant != TierBudget::Grant::busy;
  }

  // Gives the free slots of a local tier back to its file system.
  void vacate_free_slots(TierState& tier) {
    while (tier.table.has_free_slot()) {
      shares_[tier.number].surrender(tier.table.victim());
    }
  }

 private:
  TierStack& tiers_;
  std::vector<TierShare> shares_;
};

}  // namespace tenure::store
