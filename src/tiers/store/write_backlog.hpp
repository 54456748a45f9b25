// The writes that cannot be queued yet, and those that failed and wait for the next flush.
//
// While a tier keeps up, each of its deferred writes pins its source slot, and the caller waits:
// that is the store's backpressure. A tier that is behind (S3, or stalled) pins nothing, so
// nobody waits for it, and a write is lost if its source is evicted first. Needs the store's mutex.
#pragma once

#include "base/invariant.hpp"
#include "tiers/store/reclaimer.hpp"

namespace tenure::store {

class WriteBacklog {
 public:
  WriteBacklog(TierStack& tiers, Reclaimer& reclaimer)
      : tiers_(tiers), reclaimer_(reclaimer), writes_(tiers) {}

  JobList& deferred(const TierState& tier) noexcept { return writes_[tier].deferred; }
  std::size_t failed(const TierState& tier) noexcept { return writes_[tier].failed.size(); }

  // The first progress ends a stall, and from then on the tier loses no write.
  bool is_behind(const TierState& tier) noexcept {
    Writes& writes = writes_[tier];
    if (writes.stalled && !tier.writes.is_stalled()) {
      writes.stalled = false;
      std::ranges::for_each(writes.deferred, [&](Job& write) { pin(write); });
    }
    return writes.stalled || tier.always_lags();
  }

  void note_stall(const TierState& tier) noexcept {
    writes_[tier].stalled = true;
    std::ranges::for_each(deferred(tier), [&](Job& write) { reclaimer_.unpin(write); });
  }

  // Whether a tier that keeps up has yet to queue its write of the block.
  bool is_holding_up(const BlockId& id) noexcept {
    return std::ranges::any_of(tiers_.all(), [&](const TierState* tier) {
      const Job* const write = deferred(*tier).find(id);
      return write != nullptr && write->pinned;
    });
  }

  // Adds a write of the job's block to the job's target tier.
  void defer(const Job& job) noexcept {
    const Job write{
        .id = job.id, .parent = job.parent, .to = job.to, .dirty = job.dirty, .ticket = job.ticket};
    Job* added = nullptr;
    if (!succeeds([&] { added = &deferred(*job.to).add(write); })) {
      job.to->note_error("the heap had no room for a transfer");
      note_failure(write);
    } else if (!is_behind(*job.to)) {
      pin(*added);
    }
    job.to->writes.wake.notify_one();
  }

  void remove(Job& deferred_write) noexcept {
    reclaimer_.unpin(deferred_write);
    deferred(*deferred_write.to).erase(deferred_write.id);
  }

  // Keeps a dirty write for the next flush, or counts it as lost.
  void note_failure(Job write) noexcept {
    constexpr std::size_t max_failed = 1 << 16;
    JobList& list = writes_[*write.to].failed;
    write.pinned = false;
    write.relayed.reset();
    if (write.dirty && (list.size() >= max_failed || !succeeds([&] { list.add(write); }))) {
      write.to->note_lost_write();
    }
  }

  void retry_failed(const TierState& tier) noexcept {
    for (const Job& write : std::exchange(writes_[tier].failed, {})) {
      defer(write);
    }
  }

  // A tier in memory has evicted the block. A shared tier's dirty write could go on from a disk,
  // but the backlog would then grow to the size of that disk, and `close` would wait for all of it.
  void note_eviction(const BlockId& id) noexcept {
    const auto has_block = [&](const TierState* tier) { return tier->has(id); };
    for (TierState* tier : tiers_.all()) {
      const Job* const write = deferred(*tier).find(id);
      if (write == nullptr || write->pinned || (tier->shared && !write->dirty) ||
          std::ranges::any_of(tiers_.in_memory(), has_block)) {
        continue;
      }
      if (write->dirty) {
        tier->note_error("it fell behind, and a block left memory before it could be written");
        tier->note_lost_write();
      }
      deferred(*tier).erase(id);
    }
  }

  void forget(const TierState& tier, const BlockId& id) noexcept {
    if (Job* const write = deferred(tier).find(id)) {
      remove(*write);
    }
    writes_[tier].failed.erase(id);
  }

  void forget_namespace(const TierState& tier, Key space) {
    for (const JobList* list : {&writes_[tier].deferred, &writes_[tier].failed}) {
      for (const BlockId& id : list->ids_in(space)) {
        forget(tier, id);
      }
    }
  }

  void check() {
    for (const TierState* tier : tiers_.all()) {
      for (const Job& write : deferred(*tier)) {
        invariant(!write.pinned || write.from->table[write.from_slot].transfers != 0,
                  "a waiting write keeps the source that it pins");
        invariant(!write.pinned || !tier->always_lags(), "S3 holds up no slot");
      }
    }
  }

 private:
  struct Writes {
    JobList deferred;
    JobList failed;
    bool stalled = false;  // the deferred writes have let go of their sources
  };

  // Takes the first tier that has the block, so that no two tiers in memory wait for each other.
  void pin(Job& write) noexcept {
    for (TierState* from : tiers_.in_memory()) {
      const Slot slot = write.pinned ? no_slot : from->table.find(write.id);
      if (slot != no_slot && !from->awaits_slow_load(slot) &&
          (!write.to->in_memory() || from->number < write.to->number)) {
        write.from = from;
        write.from_slot = slot;
        write.pinned = true;
        from->table.begin_transfer(slot);
      }
    }
  }

  TierStack& tiers_;
  Reclaimer& reclaimer_;
  PerTier<Writes> writes_;
};

}  // namespace tenure::store
