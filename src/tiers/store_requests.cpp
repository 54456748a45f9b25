// The calls that put, find, lend and erase blocks.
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
    const auto [room, slot] = level.table.claim(id, parent, may_decline);
    if (room == SlotTable::Room::found) {
      level.table.hold(slot);
      return slot;
    }
    if (room == SlotTable::Room::declined) {
      return no_slot;
    }
    if (!call.wait()) {
      refuse_room(level);
    }
  }
}

// Waits for a block that is arriving. `no_slot` if the tier lacks it, or its transfer fails.
Slot StoreState::hold_if_ready(Call& call, Level& level, const BlockId& id) {
  const Slot slot = level.table.find(id);
  if (slot == no_slot) {
    return no_slot;
  }
  level.table.hold(slot);
  while (level.table[slot].contents == Contents::arriving && call.wait()) {
  }
  const Contents contents = level.table[slot].contents;
  if (contents == Contents::ready) {
    return slot;
  }
  drop_hold(level, slot);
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
  while (slot == no_slot && level.table.find(id) != no_slot) {
    slot = hold_if_ready(call, level, id);
  }
  const bool is_new = holder(id) == nullptr;
  refresh(id, parent);
  if (slot == no_slot) {
    slot = draft.slot_;
    level.table.list(slot, id, parent, Contents::ready);
    level.stats.written_bytes += options_.block_size;
    draft.state_.reset();
  }
  demote(call, id, parent, level, is_new);
  return slot;
}

Lease StoreState::publish(Draft& draft, const BlockId& id, const std::optional<Key>& parent) {
  if (draft.state_.get() != this) {
    throw Error(ErrorCode::invalid_argument, "the draft is empty, or another store's");
  }
  Level& level = *levels_[draft.level_];
  Call call(*this);
  call.lock.unlock();
  level.fences.note_write(draft.slot_, draft.stream_);
  call.lock.lock();
  auto lease = make_hold<Lease>(level, list_draft(call, draft, id, parent), draft.stream_);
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
  if (holder(id) != nullptr) {
    refresh(id, options.parent);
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
  if (holder(id) != nullptr) {
    return false;
  }
  drop_hold(*home_, list_draft(call, draft, id, options.parent));
  return holder(id) != nullptr;
}

std::size_t StoreState::lookup(Key space, std::span<const Key> keys) {
  Call call(*this);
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
      ask_shared(call, space, keys, found);
      first = holder(id);
    }
    if (first == nullptr && (first = sighted_in(call, id)) == nullptr) {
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

// A copy that fails to load is dropped, so each round tries the next. `no_slot` if none is left, or
// if other calls take the block away in every round. Only a fault of the memory is an error.
Slot StoreState::fetch(Call& call, Level& level, const BlockId& id) {
  bool faulted = false;
  for (std::size_t round = 0; round <= levels_.size(); ++round) {
    if (holder(id) == nullptr && sighted_in(call, id) == nullptr) {
      ask_shared(call, id.space, {&id.key, 1}, 0);
    }
    const Level* shared = holder(id) == nullptr ? sighted_in(call, id) : nullptr;
    if (shared == nullptr && holder(id) == nullptr) {
      return no_slot;
    }
    const Sent sent = promote(call, id, {}, level, Need::required);
    if (sent == Sent::late) {
      refuse_room(level);
    }
    const std::uint64_t faults = memory_faults_;
    if (const Slot slot = hold_if_ready(call, level, id); slot != no_slot) {
      if (level.table[slot].listed) {
        demote(call, id, level.table.parent_of(slot), level, false);
      }
      return slot;
    }
    faulted = memory_faults_ != faults;
    if (shared != nullptr && sent == Sent::there && !faulted) {
      call.untried = shared->number + 1;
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
    return holder(id) != nullptr || sighted_in(call, id) != nullptr;
  };
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const BlockId id{space, keys[i]};
    const std::optional<Key> parent = i != 0 ? std::optional(keys[i - 1]) : std::nullopt;
    if (!is_stored(id)) {
      ask_shared(call, space, keys, i);
    }
    const bool moves = level.table.find(id) == no_slot;
    if (!is_stored(id) || promote(call, id, parent, level, Need::optional) != Sent::there) {
      break;
    }
    level.table.hold(held.emplace_back(level.table.find(id)));
    refresh(id, parent);
    if (moves) {
      demote(call, id, parent, level, false);
    }
  }
  return held.size();
}

bool StoreState::erase(const BlockId& id) {
  Call call(*this);
  const auto must_wait = [&](const auto& level) {
    const Slot slot = level->table.find(id);
    return (slot != no_slot && level->table[slot].transfers != 0) ||
           (!level->in_memory() && level->writes.waiting.size() >= options_.queue);
  };
  while (std::any_of(levels_.begin(), levels_.end(), must_wait) && call.wait()) {
  }
  for (const auto& level : levels_) {
    if (level->shared) {
      enqueue(level->writes, {.id = id, .to = level.get(), .owed = true});
    }
  }
  const bool found = forget(id);
  if (first_shared_ != nullptr) {
    // Until the erasure is done, a shared tier says that it has the block, and readers fetch it.
    for (const std::uint64_t ticket = tickets_; !is_done(ticket) && call.wait();) {
    }
    forget(id);
  }
  return found;
}

}  // namespace tenure
