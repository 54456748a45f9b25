// The calls that put, find and lend blocks.
#include <algorithm>

#include "base/undo.hpp"
#include "tiers/store_state.hpp"

namespace tenure {

// Takes over a hold that the table has counted.
template <typename Hold>
Hold StoreState::make_hold(Level& level, Slot slot, Stream stream) noexcept {
  Hold hold;
  hold.state_ = self_;
  hold.level_ = level.number;
  hold.slot_ = slot;
  hold.stream_ = stream;
  return hold;
}

void StoreState::drop_hold(Level& level, Slot slot) noexcept {
  level.table.release(slot);
  if (waiters_ != 0) {
    changed_.notify_all();
  }
}

void StoreState::release(const SlotHold& hold) noexcept {
  if (!fork_guard_.inherited()) {
    Level& level = *levels_[hold.level_];
    level.fences.note_read(hold.slot_, hold.stream_);
    const std::lock_guard lock(mutex_);
    drop_hold(level, hold.slot_);
  }
}

// A held slot, or `no_slot` if the tier declines.
Slot StoreState::claim(Call& call, Level& level, const BlockId& id,
                       const std::optional<Key>& parent, bool may_decline) {
  for (;;) {
    const auto [room, slot, evicted] = take_slot(level, id, parent, may_decline);
    if (room == SlotTable::Room::found) {
      level.table.hold(slot);
      return slot;
    }
    if (room == SlotTable::Room::declined) {
      return no_slot;
    }
    if (!await_room(call, level, room == SlotTable::Room::busy)) {
      refuse_room(level);
    }
  }
}

// Waits for a block that is arriving. `no_slot` if the tier lacks it, or its transfer fails,
// or waits for a stalled disk though another tier has the block.
Slot StoreState::hold_if_ready(Call& call, Level& level, const BlockId& id) {
  const Slot slot = level.table.find(id);
  if (slot == no_slot) {
    return no_slot;
  }
  level.table.hold(slot);
  Undo undo([&] { drop_hold(level, slot); });
  for (bool tried = false; level.table[slot].contents == Contents::arriving;) {
    const TierSet stalled =
        !tried && level.is_awaited(slot) ? stalled_holders(call, id) : TierSet();
    tried = tried || stalled.any();
    if (stalled.any() && go_round(call, id, stalled)) {
      return no_slot;
    }
    if (stalled.none() && !call.wait()) {
      break;
    }
  }
  const Contents contents = level.table[slot].contents;
  if (contents == Contents::ready) {
    undo.dismiss();
    return slot;
  }
  if (contents == Contents::arriving) {
    throw Error(ErrorCode::operation_failed, "block " + to_string(id.key) + " did not reach " +
                                                 level.title() + " in " +
                                                 std::to_string(options_.timeout.count()) + " ms");
  }
  return no_slot;
}

Draft StoreState::draft(const LeaseOptions& options) {
  Level& level = lender(options.tier);
  Call call(*this);
  auto draft = make_hold<Draft>(level, claim(call, level, {}, {}, false), options.stream);
  call.lock.unlock();
  level.fences.before_write(draft.slot_, options.stream);
  return draft;
}

// Returns the slot that has the block, with a hold: the draft's own, or a new one on a twin.
Slot StoreState::list_draft(Call& call, Draft& draft, const BlockId& id,
                            const std::optional<Key>& parent) {
  Level& level = *levels_[draft.level_];
  Slot slot = no_slot;
  for (drop_unsure_copies(id); slot == no_slot && level.table.find(id) != no_slot;) {
    slot = hold_if_ready(call, level, id);
    drop_unsure_copies(id);
  }
  const bool is_new = holder(id) == nullptr;
  refresh(id, parent);
  if (slot == no_slot) {
    slot = draft.slot_;
    level.table.list(slot, id, parent, Contents::ready);
    level.stats.written_bytes += options_.block_size;
    draft.state_.reset();
  }
  hurried_ = abandoned_ = false;
  demote(id, parent, level, is_new);
  if (!is_new) {
    note_use(id, true);
  }
  return slot;
}

Lease StoreState::publish(Draft& draft, const BlockId& id, const std::optional<Key>& parent) {
  if (draft.state_.get() != this) {
    throw Error(ErrorCode::invalid_argument, "the draft is empty, or another store's");
  }
  Level& level = *levels_[draft.level_];
  Lease lease;  // its release takes the lock, so it outlives the call's
  Call call(*this);
  call.lock.unlock();
  level.fences.note_write(draft.slot_, draft.stream_);
  call.lock.lock();
  call.require_open();
  lease = make_hold<Lease>(level, list_draft(call, draft, id, parent), draft.stream_);
  await_demotion(call, id);
  call.lock.unlock();
  if (draft) {
    level.fences.before_read(lease.slot_, lease.stream_);
    draft.release();
  }
  return lease;
}

bool StoreState::put(const BlockId& id, const View& bytes, const PutOptions& options) {
  if (bytes.size() != options_.block_size) {
    throw Error(ErrorCode::invalid_argument, "cannot put " + std::to_string(bytes.size()) +
                                                 " bytes in a store with blocks of " +
                                                 std::to_string(options_.block_size));
  }
  Draft draft;  // its release takes the lock, so it outlives the call's
  Call call(*this);
  if (has_sure_copy(id)) {
    refresh(id, options.parent);
    note_use(id, true);
    return false;
  }
  // A block must pass through the first tier to reach the others, whatever that costs there.
  const Slot slot = claim(call, *home_, id, options.parent, levels_.size() == 1);
  if (slot == no_slot) {
    return false;
  }
  draft = make_hold<Draft>(*home_, slot, options.stream);
  call.lock.unlock();
  home_->fences.before_write(slot, options.stream);
  draft.copy_from(bytes);
  home_->fences.note_write(slot, options.stream);
  call.lock.lock();
  call.require_open();
  if (has_sure_copy(id)) {
    return false;
  }
  const Slot listed = list_draft(call, draft, id, options.parent);
  const Undo release([&] { drop_hold(*home_, listed); });
  await_demotion(call, id);
  return holder(id) != nullptr;
}

std::size_t StoreState::lookup(Key space, std::span<const Key> keys) {
  Call call(*this);
  if (first_shared_ != nullptr) {
    renew_checks(false);
  }
  constexpr std::size_t ahead = 16;  // so that the cache misses of a large index overlap
  std::size_t warmed = 1;
  std::size_t found = 0;
  for (bool asked = first_shared_ == nullptr; found < keys.size(); ++found) {
    for (; warmed < std::min(found + ahead, keys.size()); ++warmed) {
      levels_.front()->table.warm({space, keys[warmed]});
    }
    const BlockId id{space, keys[found]};
    Level* first = holder(id);
    if (first == nullptr && !std::exchange(asked, true)) {
      ask_shared(call, space, keys, found, Need::optional);
      first = holder(id);
    }
    if (first != nullptr && first_shared_ != nullptr) {
      note_use(id, false);
    }
    if (first == nullptr && (first = sighted_in(id, {})) == nullptr) {
      break;
    }
    ++first->stats.hits;
    ++keys_asked_;
  }
  keys_asked_ += keys.size() - found;
  for (const auto& level : std::span(levels_).first(tiers_)) {
    level->table.use(space, keys, found);
  }
  return found;
}

// Each round tries the next copy. `no_slot` if none is left, or if other calls take the block away
// in every round. Only a fault of the memory is an error.
Slot StoreState::fetch(Call& call, Level& level, const BlockId& id) {
  const auto source = [&]() -> const Level* {
    const Level* from = source_of(id, level, call.failed);
    return from != nullptr && is_buffer(*from) && holder(id) == nullptr ? nullptr : from;
  };
  bool faulted = false;
  for (std::size_t round = 0; round <= levels_.size(); ++round) {
    if (source() == nullptr) {
      ask_shared(call, id.space, {&id.key, 1}, 0, Need::required);
    }
    const Level* from = source();
    if (from == nullptr) {
      return no_slot;
    }
    const Sent sent = promote(call, id, {}, level, Need::required);
    if (sent == Sent::held || sent == Sent::busy) {
      refuse_room(level);
    }
    const std::uint64_t faults = memory_faults_;
    if (const Slot slot = hold_if_ready(call, level, id); slot != no_slot) {
      if (level.table[slot].listed) {
        Undo undo([&] { drop_hold(level, slot); });
        demote(id, level.table.parent_of(slot), level, false);
        await_demotion(call, id);
        undo.dismiss();
      }
      return slot;
    }
    faulted = memory_faults_ != faults;
    if (!from->in_memory() && sent == Sent::there && !faulted) {
      call.failed[from->number] = true;
    }
  }
  if (!faulted) {
    return no_slot;
  }
  throw Error(ErrorCode::operation_failed, "cannot bring block " + to_string(id.key) + " to " +
                                               level.title() + ": " +
                                               faulty_memory_->stats.last_error);
}

Lease StoreState::lease(const BlockId& id, const LeaseOptions& options) {
  Level& level = lender(options.tier);
  Call call(*this);
  Slot slot = is_buffer(level) && holder(id) == nullptr ? no_slot : hold_if_ready(call, level, id);
  if (slot == no_slot) {
    slot = fetch(call, level, id);
  }
  if (slot == no_slot) {
    return {};
  }
  refresh(id, {});
  if (first_shared_ != nullptr) {
    renew_checks(false);
    note_use(id, false);
  }
  auto lease = make_hold<Lease>(level, slot, options.stream);
  call.lock.unlock();
  level.fences.before_read(slot, options.stream);
  return lease;
}

std::size_t StoreState::prefetch(Key space, std::span<const Key> keys,
                                 std::optional<std::size_t> tier) {
  Level& level = lender(tier);
  std::vector<Slot> held;  // so that the later blocks do not evict the earlier ones
  held.reserve(keys.size());
  Call call(*this);
  const Undo release_all([&] {
    for (const Slot slot : held) {
      drop_hold(level, slot);
    }
  });
  const auto is_stored = [&](const BlockId& id) {
    return holder(id) != nullptr || sighted_in(id, {}) != nullptr;
  };
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const BlockId id{space, keys[i]};
    const std::optional<Key> parent = i != 0 ? std::optional(keys[i - 1]) : std::nullopt;
    if (!is_stored(id)) {
      ask_shared(call, space, keys, i, Need::optional);
    }
    const bool moves = level.table.find(id) == no_slot;
    if (!is_stored(id) || promote(call, id, parent, level, Need::optional) != Sent::there) {
      break;
    }
    level.table.hold(held.emplace_back(level.table.find(id)));
    refresh(id, parent);
    if (moves) {
      demote(id, parent, level, false);
      await_demotion(call, id);
    }
  }
  return held.size();
}

}  // namespace tenure
