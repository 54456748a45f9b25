#include "tiers/store/router.hpp"

namespace tenure::store {

SlotTable::Claim Router::claim_slot(TierState& tier, const BlockId& id,
                                    const std::optional<Key>& parent, Need need) {
  if (!shares_.try_to_grow(tier)) {
    return {SlotTable::Room::busy};
  }
  const SlotTable::Claim claim = tier.table.claim(id, parent, need == Need::optional);
  if (claim.evicted && tier.in_memory()) {
    backlog_.note_eviction(tier.table[claim.slot].id);
  }
  return claim;
}

Routed Router::submit(Job job, Need need, TierSet avoided) {
  const TierState& to = *job.to;
  if (to.has(job.id)) {
    return Routed::there;
  }
  job.from = tiers_.source_of(job.id, to, avoided);
  if (job.from == nullptr) {
    return Routed::no_source;
  }
  const TierState& from = *job.from;
  job.from_slot = from.table.find(job.id);
  if (!from.shared) {
    job.layout = from.table.layout(job.from_slot);
  }
  if (!job.parent || (!from.shared && from.table[job.from_slot].unchained)) {
    job.parent = from.shared ? from.known_blocks.at(job.id) : from.table.parent_of(job.from_slot);
  }
  const bool slow = from.shared || from.awaits_slow_load(job.from_slot) || from.loads.is_stalled();
  if ((slow && !to.in_memory()) ||
      (to.always_lags() && from.table[job.from_slot].state == SlotState::arriving)) {
    return Routed::too_slow;
  }
  if (to.shared && from.is_local()) {  // in two steps, so that a disk cannot hold up the uploads
    if (to.relays >= to.batch_limit) {
      return Routed::too_slow;
    }
    job.kind = Job::Kind::relay;
    job.relayed = std::make_shared<Storage>();
  }
  job.counted = !slow && !job.relayed;  // the slots that wait for them bound the slow ones
  job.pinned = !from.shared;
  return enqueue(job, need, slow);
}

Routed Router::enqueue(const Job& job, Need need, bool slow) {
  using Room = SlotTable::Room;
  TierState& to = *job.to;
  JobQueue& queue = job.from->in_memory() ? to.writes : job.from->loads;
  if (job.counted && queue.counted >= tiers_.options().queue) {
    return Routed::busy;
  }
  queue.push(job);  // this comes first, since an eviction cannot be undone
  Undo undo([&] { queue.take(queue.waiting.size() - 1); });
  Job& queued = queue.waiting.back();
  queued.ticket = job.ticket != 0 ? job.ticket : tiers_.next_ticket();
  if (!to.shared) {
    const auto [room, slot, evicted] = claim_slot(to, job.id, job.parent, need);
    if (room != Room::found) {
      return room == Room::declined ? Routed::declined
             : room == Room::held   ? Routed::held
                                    : Routed::busy;
    }
    queued.to_slot = slot;
    queued.overwrites = evicted;
    to.table.list(slot, job.id, job.parent, SlotState::arriving, job.layout);
    to.table.begin_transfer(slot);
    if (slow) {
      to.table.mark_slow(slot);
    }
  }
  if (job.pinned) {
    job.from->table.begin_transfer(job.from_slot);
  }
  to.relays += job.relayed ? 1 : 0;
  undo.dismiss();
  return Routed::there;
}

void Router::write_back(const BlockId& id, const std::optional<Key>& parent, const TierState& from,
                        bool is_new) noexcept {
  for (TierState* to : tiers_.configured()) {
    if ((to->in_memory() ? to->number <= from.number : to->shared && !is_new) || to->has(id)) {
      continue;
    }
    const Job write{.id = id,
                    .parent = parent,
                    .to = to,
                    .dirty = is_new && !to->in_memory(),
                    .ticket = tiers_.next_ticket()};
    const Routed routed = backlog_.is_behind(*to) ? Routed::busy : submit_write(write);
    if (routed == Routed::busy || routed == Routed::too_slow) {
      backlog_.defer(write);
    }
  }
}

// A queued write pins its source, so a tier that always lags gets only one batch at a time.
bool Router::submit_deferred(TierState& tier) noexcept {
  JobList& deferred = backlog_.deferred(tier);
  const std::size_t before = deferred.size();
  for (auto write = deferred.begin(); write != deferred.end();) {
    const bool is_full = tier.always_lags() && tier.writes.waiting.size() >= tier.batch_limit;
    const Routed routed = is_full ? Routed::busy : submit_write(*write);
    if (routed == Routed::busy) {
      break;
    }
    if (routed == Routed::no_source && write->dirty) {
      tier.note_lost_write();
    }
    routed == Routed::too_slow ? reclaimer_.unpin(*write++) : backlog_.remove(*write++);
  }
  return deferred.size() != before;
}

// A write that finds no slot or no heap has failed, and is reported as `held`.
Routed Router::submit_write(const Job& write) noexcept {
  Routed routed = Routed::held;
  if (!succeeds([&] { routed = submit(write, Need::optional); })) {
    write.to->note_error("the heap had no room for a transfer");
    routed = Routed::held;
  }
  if (routed == Routed::held) {
    backlog_.note_failure(write);
  }
  return routed;
}

}  // namespace tenure::store
