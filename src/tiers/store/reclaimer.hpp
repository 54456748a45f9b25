// Frees the slots that nothing needs any more, and erases blocks from the external tiers.
//
// An erased block must never come back. So a slot that a local tier frees is erased in the backend
// too, and a tombstone hides a shared tier's copy until that tier confirms the erasure. An erasure
// that fails is remembered until a retry or a later write succeeds. Needs the store's mutex.
#pragma once

#include <set>

#include "base/undo.hpp"
#include "tiers/store/tier_stack.hpp"

namespace tenure::store {

class Reclaimer {
 public:
  explicit Reclaimer(TierStack& tiers) : tiers_(tiers), erasures_(tiers) {}

  // A transfer has stopped using the slot.
  void collect(TierState& tier, Slot slot, std::uint64_t ticket) noexcept {
    if (tier.table.collect(slot) && tier.is_local()) {
      erase_slot(tier, slot, ticket);
    }
  }

  void unpin(Job& job) noexcept {
    if (std::exchange(job.pinned, false)) {
      job.from->table.end_transfer(job.from_slot);
      collect(*job.from, job.from_slot, job.ticket);
    }
  }

  // A load may keep the slot for any time, so this does not wait for it. The load is then a miss.
  void drop_copy(TierState& tier, Slot slot, std::uint64_t ticket) noexcept {
    tier.table.unlist(slot);
    tier.table.collect(slot);
    if (tier.is_local()) {
      erase_slot(tier, slot, ticket);
    }
  }

  // Those that are unreliable, or all if one has another layout.
  void drop_unfit_copies(const BlockId& id, LayoutDigest layout) noexcept {
    const bool drops_all = tiers_.has_other_layout(id, layout);
    for (TierState* tier : tiers_.all()) {
      const Slot slot = tier->table.find(id);
      if (slot != no_slot && (drops_all || !TierStack::is_reliable(*tier, slot))) {
        drop_copy(*tier, slot, tiers_.next_ticket());
      }
    }
  }

  void erase_from_shared(TierState& tier, const BlockId& id, std::uint64_t ticket) {
    Tombstone& tombstone = erasures_[tier].tombstones[id] = {.ticket = ticket, .failed = true};
    tier.writes.push({.kind = Job::Kind::erase, .id = id, .to = &tier, .ticket = ticket});
    tombstone.failed = false;
  }

  // The job is an erasure, or a write that has replaced what was to be erased.
  void finish_erasure(const Job& job, bool done) noexcept {
    Erasures& erasures = erasures_[*job.to];
    if (job.to->shared) {
      const auto found = erasures.tombstones.find(job.id);
      if (found != erasures.tombstones.end() && found->second.ticket <= job.ticket) {
        found->second.failed = true;
        if (done) {
          erasures.tombstones.erase(found);
        }
      }
    } else if (done) {
      erasures.failed_slots.erase(job.to_slot);
    } else if (!succeeds([&] { erasures.failed_slots.insert(job.to_slot); })) {
      ++job.to->failures;
    }
  }

  void retry_failed(TierState& tier) noexcept {
    for (auto& [id, tombstone] : erasures_[tier].tombstones) {
      const Job job{.kind = Job::Kind::erase, .id = id, .to = &tier, .ticket = tombstone.ticket};
      tombstone.failed = tombstone.failed && !succeeds([&] { tier.writes.push(job); });
    }
    for (const Slot slot : erasures_[tier].failed_slots) {
      if (!tier.table[slot].listed) {  // otherwise the write of its new block settles it
        erase_slot(tier, slot, 0);
      }
    }
  }

  std::size_t failed(const TierState& tier) noexcept {
    const auto has_failed = [](const auto& entry) { return entry.second.failed; };
    return erasures_[tier].failed_slots.size() +
           static_cast<std::size_t>(std::ranges::count_if(erasures_[tier].tombstones, has_failed));
  }

  bool has_tombstone(const TierState& tier, const BlockId& id) noexcept {
    return !erasures_[tier].tombstones.empty() && erasures_[tier].tombstones.contains(id);
  }

  bool is_erasing(const TierState& tier, const BlockId& id) noexcept {
    return has_tombstone(tier, id) && !erasures_[tier].tombstones.at(id).failed;
  }

 private:
  struct Tombstone {
    std::uint64_t ticket = 0;
    bool failed = false;
  };

  struct Erasures {
    std::set<Slot> failed_slots;                                   // of a local tier
    std::unordered_map<BlockId, Tombstone, BlockHash> tombstones;  // of a shared tier
  };

  void erase_slot(TierState& tier, Slot slot, std::uint64_t ticket) noexcept {
    const Job job{.kind = Job::Kind::erase, .to = &tier, .to_slot = slot, .ticket = ticket};
    if (!succeeds([&] { tier.writes.push(job); })) {
      tier.note_error("the heap had no room for an erasure");
      finish_erasure(job, false);
    }
  }

  TierStack& tiers_;
  PerTier<Erasures> erasures_;
};

}  // namespace tenure::store
