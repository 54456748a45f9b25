// Where a block is, and which transfers bring it where it should be.
#include <algorithm>
#include <exception>

#include "base/undo.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

bool is_sure(const Level& level, Slot slot) noexcept {
  return level.table[slot].contents != Contents::doubtful && !level.is_awaited(slot);
}

}  // namespace

// The buffer adds nothing to a store's capacity. But it stands in for a shared tier, which does not
// know of a block until its upload ends.
Level* StoreState::holder(const BlockId& id) noexcept {
  for (const auto& level : levels_) {
    if (level->table.find(id) != no_slot) {
      return is_buffer(*level) ? first_shared_ : level.get();
    }
  }
  return nullptr;
}

bool StoreState::has_sure_copy(const BlockId& id) noexcept {
  return std::any_of(levels_.begin(), levels_.end(), [&](const auto& level) {
    const Slot slot = level->table.find(id);
    return slot != no_slot && is_sure(*level, slot) &&
           (!is_buffer(*level) || first_shared_ != nullptr);
  });
}

void StoreState::drop_unsure_copies(const BlockId& id) noexcept {
  for (const auto& level : levels_) {
    if (const Slot slot = level->table.find(id); slot != no_slot && !is_sure(*level, slot)) {
      drop_copy(*level, slot, ++tickets_);
    }
  }
}

Level* StoreState::sighted_in(const BlockId& id, TierSet failed) noexcept {
  for (const auto& level : levels_) {
    if (level->shared && !failed[level->number] && level->sighted.contains(id)) {
      return level.get();
    }
  }
  return nullptr;
}

// Host memory first, which spares the device and needs no staging; then other memory. A local tier
// is filled only from memory.
Level* StoreState::source_of(const BlockId& id, const Level& to, TierSet failed) noexcept {
  const auto distance = [](const Level& level) {
    return !level.in_memory() ? 2 : level.layout->place().host_accessible() ? 0 : 1;
  };
  Level* best = nullptr;
  for (const auto& level : levels_) {
    if ((level->in_memory() || !to.is_local()) && !failed[level->number] &&
        level->table.find(id) != no_slot &&
        (best == nullptr || distance(*level) < distance(*best))) {
      best = level.get();
    }
  }
  return best == nullptr && to.in_memory() ? sighted_in(id, failed) : best;
}

void StoreState::refresh(const BlockId& id, const std::optional<Key>& parent) noexcept {
  for (const auto& level : levels_) {
    if (const Slot slot = level->table.find(id); slot != no_slot) {
      level->table.refresh(slot);
      if (parent) {
        level->table.link(slot, *parent);
      }
    }
  }
}

// How many of the leading ids the tier has. Where the answer is optional, the caller could use what
// the other tiers have, or compute the rest, so it does not wait for a tier that says nothing.
std::size_t StoreState::ask(Call& call, Level& level, std::span<const BlockId> ids, Need need) {
  const bool may_give_up = need == Need::optional && level.may_lag;
  const Duration patience = options_.stall / 4;
  const auto give_up = [&] {
    level.note_error("a lookup timed out, with no answer in " + std::to_string(patience.count()) +
                     " ms");
    return 0;
  };
  if (may_give_up && is_stalled(level, level.calls)) {
    return give_up();
  }
  const auto count = std::make_shared<std::size_t>();
  const auto question =
      start_call(level, [count, asked = std::vector(ids.begin(), ids.end())](OuterTier& tier) {
        *count = std::min(tier.count_leading(asked), asked.size());
      });
  while (!question->done) {
    if (may_give_up && level.calls.silence(*level.outer, Clock::now()) >= patience) {
      level.calls.stalled_at = level.calls.progress(*level.outer);
      return give_up();
    }
    call.pause();
  }
  return question->error ? 0 : *count;
}

// About the keys from `first` on that no other tier has, as far as some shared tier has each.
void StoreState::ask_shared(Call& call, Key space, std::span<const Key> keys, std::size_t first,
                            Need need) {
  constexpr std::size_t most_sighted = 1 << 16;
  if (first_shared_ == nullptr) {
    return;
  }
  std::vector<BlockId> ids;
  std::vector<std::optional<Key>> parents;
  for (std::size_t i = first; i < keys.size(); ++i) {
    if (source_of({space, keys[i]}, *first_shared_, call.failed) == nullptr) {
      ids.push_back({space, keys[i]});
      parents.push_back(i != 0 ? std::optional(keys[i - 1]) : std::nullopt);
    }
  }
  std::vector<Level*> tiers;
  for (const auto& level : levels_) {
    if (level->shared && !call.failed[level->number]) {
      tiers.push_back(level.get());
      if (level->sighted.size() > most_sighted) {
        level->sighted.clear();
      }
    }
  }
  std::size_t next = 0;
  for (std::size_t turn = 0, stuck = 0; next < ids.size() && stuck < tiers.size(); ++turn) {
    Level& level = *tiers[turn % tiers.size()];
    const std::size_t start = next;
    const std::size_t end = next + (level.erased.contains(ids[next])
                                        ? 0
                                        : ask(call, level, std::span(ids).subspan(next), need));
    for (; next < end && !level.erased.contains(ids[next]); ++next) {
      level.sighted[ids[next]] = parents[next];
    }
    stuck = next != start ? 1 : stuck + 1;
    if (next < ids.size()) {
      level.sighted.erase(ids[next]);
    }
  }
}

SlotTable::Claim StoreState::take_slot(Level& level, const BlockId& id,
                                       const std::optional<Key>& parent, bool may_decline) {
  const SlotTable::Claim claim = level.table.claim(id, parent, may_decline);
  if (claim.room == SlotTable::Room::found && !level.layouts.empty()) {
    level.layouts.erase(claim.slot);
  }
  if (claim.evicted && level.in_memory()) {
    note_eviction(level.table[claim.slot].id);
  }
  return claim;
}

StoreState::Sent StoreState::try_send(BlockMove move, Need need, TierSet failed) {
  using Room = SlotTable::Room;
  Level& to = *move.to;
  if (to.table.find(move.id) != no_slot) {
    return Sent::there;
  }
  Level* from = move.from = source_of(move.id, to, failed);
  if (from == nullptr) {
    return Sent::no_source;
  }
  move.from_slot = from->table.find(move.id);
  if (!move.parent) {
    move.parent = from->shared ? from->sighted.at(move.id) : from->table.parent_of(move.from_slot);
  }
  const bool slow = from->shared || from->is_awaited(move.from_slot) ||
                    (from->is_local() && is_stalled(*from, from->loads));
  if ((slow && !to.in_memory()) ||
      (to.shared && to.may_lag && from->table[move.from_slot].contents == Contents::arriving)) {
    return Sent::too_slow;
  }
  const bool relays = to.shared && from->is_local();  // so that a disk cannot hold up the uploads
  if (relays) {
    if (to.relays >= batch_limit(to, options_.block_size)) {
      return Sent::too_slow;
    }
    move.task = Task::relay;
    move.relayed = std::make_shared<Storage>();
  }
  TransferQueue& queue = from->in_memory() ? to.writes : from->loads;
  move.counted = !slow && !relays;  // the slots that wait for them bound the slow ones
  move.pinned = !from->shared;
  if (move.counted && queue.counted >= options_.queue) {
    return Sent::busy;
  }
  move.ticket = move.ticket != 0 ? move.ticket : ++tickets_;
  queue.push(move);  // first, since an eviction cannot be taken back
  Undo undo([&] { queue.take(queue.waiting.size() - 1); });
  if (!to.shared) {
    const SlotTable::Claim claim = take_slot(to, move.id, move.parent, need == Need::optional);
    if (claim.room != Room::found) {
      return claim.room == Room::declined ? Sent::declined
             : claim.room == Room::held   ? Sent::held
                                          : Sent::busy;
    }
    queue.waiting.back().to_slot = claim.slot;
    queue.waiting.back().overwrites = claim.evicted;
    to.table.list(claim.slot, move.id, move.parent, Contents::arriving);
    to.table.begin_transfer(claim.slot);
    if (slow) {
      to.table.mark_slow(claim.slot);
    }
  }
  if (move.pinned) {
    from->table.begin_transfer(move.from_slot);
  }
  to.relays += relays ? 1 : 0;
  undo.dismiss();
  return Sent::there;
}

// False once the time is up. Unless the tier is busy, each of its slots is held or slow.
bool StoreState::await_room(Call& call, Level& level, bool is_busy) {
  return is_busy ? call.wait_for_transfers() : cancel_a_load(level) || call.wait();
}

// Into memory. Everything may change while it waits, so each round looks afresh.
StoreState::Sent StoreState::send(Call& call, const BlockMove& move, Need need) {
  for (;;) {
    const Sent sent = try_send(move, need, call.failed);
    const bool may_wait = sent == Sent::busy || (sent == Sent::held && need == Need::required);
    if (!may_wait || !await_room(call, *move.to, sent == Sent::busy)) {
      return sent;
    }
  }
}

// Through the tiers in memory that lie on the way, which keep a copy.
StoreState::Sent StoreState::promote(Call& call, const BlockId& id, std::optional<Key> parent,
                                     Level& to, Need need) {
  if (const Level* from = source_of(id, to, call.failed);
      from != nullptr && to.table.find(id) == no_slot) {
    for (std::size_t number = from->number; number > to.number + 1;) {
      if (Level& between = *levels_[--number]; between.in_memory()) {
        send(call, {.id = id, .parent = parent, .to = &between}, Need::optional);
      }
    }
  }
  return send(call, {.id = id, .parent = parent, .to = &to}, need);
}

}  // namespace tenure
