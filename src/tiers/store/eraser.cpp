#include "tiers/store/eraser.hpp"

namespace tenure::store {

bool Eraser::erase(Call& call, const BlockId& id) {
  const std::uint64_t ticket = tiers_.next_ticket();
  for (TierState* tier : tiers_.shared()) {
    reclaimer_.erase_from_shared(*tier, id, ticket);
  }
  const bool found = forget(id);
  for (TierState* tier : tiers_.local()) {
    flusher_.await_erasures(call, *tier, ticket);
    flusher_.sync(call, *tier, &TierBackend::flush_erasures);
  }
  // If a shared tier takes longer, its tombstone hides the copy, and a flush reports a failure.
  for (TierState* tier : tiers_.shared()) {
    while (reclaimer_.is_erasing(*tier, id) && !tier->writes.is_stuck_for(tiers_.options().stall)) {
      call.pause();
    }
  }
  return found;
}

std::size_t Eraser::clear(Call& call, Key space) {
  const std::uint64_t ticket = tiers_.next_ticket();
  const std::size_t count = forget_namespace(space);
  for (TierState* tier : tiers_.local()) {
    flusher_.await_erasures(call, *tier, ticket);
    shares_.vacate_free_slots(*tier);
    flusher_.sync(call, *tier, &TierBackend::flush_erasures);
  }
  // An upload that has begun must land before the listing that is to find it.
  const auto is_earlier = [&](const Job& job) {
    return job.id.space == space && job.ticket < ticket;
  };
  for (TierState* tier : tiers_.shared()) {
    while (tier->writes.has(is_earlier)) {
      call.pause();
    }
    for (const BlockId& id : backlog_.deferred(*tier).ids_in(space)) {
      if (is_earlier(*backlog_.deferred(*tier).find(id))) {  // a check has added it meanwhile
        backlog_.forget(*tier, id);
      }
    }
    flusher_.sync(call, *tier, [space](TierBackend& backend) { backend.clear(space); });
  }
  return count;
}

// A write that has begun goes on, but nobody is told if it fails.
template <typename Match>
void Eraser::cancel_writes(TierState& tier, const Match& match) noexcept {
  const auto mark_clean = [&](Job& job) { job.dirty = job.dirty && !match(job); };
  tier.writes.for_each_running(mark_clean);
  tier.loads.for_each_running(mark_clean);
  if (!tier.in_memory()) {
    completions_.withdraw(tier.writes, match);
  }
  std::ranges::for_each(tier.loads.waiting, mark_clean);
}

// Returns whether a tier that is not shared had the block.
bool Eraser::forget(const BlockId& id) noexcept {
  bool found = false;
  for (TierState* tier : tiers_.all()) {
    backlog_.forget(*tier, id);
    checks_.pending(*tier).erase(id);
    tier->known_blocks.erase(id);
    found = found || (!tiers_.is_buffer(*tier) && tier->has(id));
    cancel_writes(*tier, [&](const Job& job) { return job.id == id; });
    const auto drop = [&](Key space) {
      if (const Slot slot = tier->table.find({space, id.key}); slot != no_slot) {
        reclaimer_.drop_copy(*tier, slot, tiers_.last_ticket());
      }
    };
    drop(id.space);
    for (const auto& [hidden, space] : tier->hidden_spaces) {
      if (space == id.space) {
        drop(hidden);
      }
    }
  }
  monitor_.announce();
  return found;
}

// Returns how many blocks the tiers that are not shared had.
std::size_t Eraser::forget_namespace(Key space) {
  const auto for_each_block = [&](TierState& tier, const auto& action) {
    for (Slot slot = 0; slot < tier.table.size(); ++slot) {
      const SlotTable::Record& record = tier.table[slot];
      const auto hidden = tier.hidden_spaces.find(record.id.space);
      if (record.listed &&
          (hidden != tier.hidden_spaces.end() ? hidden->second : record.id.space) == space) {
        action(slot, BlockId(record.id));
      }
    }
  };
  std::size_t count = 0;
  for (TierState* tier : tiers_.configured()) {
    for_each_block(*tier, [&](Slot /*slot*/, const BlockId& id) {
      count += tiers_.holder(id) == tier ? 1 : 0;
    });
  }
  const Undo announce([&] { monitor_.announce(); });
  for (TierState* tier : tiers_.all()) {
    backlog_.forget_namespace(*tier, space);
    for (const BlockId& id : checks_.pending(*tier).ids_in(space)) {
      checks_.pending(*tier).erase(id);
    }
    std::erase_if(tier->known_blocks, [&](const auto& one) { return one.first.space == space; });
    cancel_writes(*tier, [&](const Job& job) { return job.id.space == space; });
    for_each_block(*tier, [&](Slot slot, const BlockId& /*id*/) {
      reclaimer_.drop_copy(*tier, slot, tiers_.last_ticket());
    });
  }
  return count;
}

}  // namespace tenure::store
