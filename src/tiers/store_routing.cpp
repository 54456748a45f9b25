// Where a block is, and which transfers bring it where it should be.
#include <algorithm>
#include <exception>

#include "base/undo.hpp"
#include "tiers/store_state.hpp"

namespace tenure {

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

Level* StoreState::sighted_in(const Call& call, const BlockId& id) noexcept {
  for (const auto& level : std::span(levels_).subspan(call.untried)) {
    if (level->sighted.contains(id)) {
      return level.get();
    }
  }
  return nullptr;
}

// Host memory first, which spares the device and needs no staging; then other memory.
Level* StoreState::source_of(const Call& call, const BlockId& id, const Level& to) noexcept {
  const auto distance = [](const Level& level) {
    return !level.in_memory() ? 2 : level.layout->place().host_accessible() ? 0 : 1;
  };
  Level* best = nullptr;
  for (const auto& level : levels_) {
    if ((level->in_memory() || to.in_memory()) && level->table.find(id) != no_slot &&
        (best == nullptr || distance(*level) < distance(*best))) {
      best = level.get();
    }
  }
  return best == nullptr && to.in_memory() ? sighted_in(call, id) : best;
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

// Returns whether a tier that is not shared had it.
bool StoreState::forget(const BlockId& id) noexcept {
  bool found = false;
  for (const auto& level : levels_) {
    std::erase_if(level->unwritten, [&](const BlockMove& write) { return write.id == id; });
    level->sighted.erase(id);
    if (const Slot slot = level->table.find(id); slot != no_slot) {
      found = found || !is_buffer(*level);
      level->table.unlist(slot);
      collect(*level, slot, true);
    }
  }
  changed_.notify_all();
  return found;
}

// About the keys from `first` on that no other tier has, as far as some shared tier has each.
void StoreState::ask_shared(Call& call, Key space, std::span<const Key> keys, std::size_t first) {
  constexpr std::size_t most_sighted = 1 << 16;
  if (first_shared_ == nullptr) {
    return;
  }
  std::vector<BlockId> ids;
  std::vector<std::optional<Key>> parents;
  for (std::size_t i = first; i < keys.size(); ++i) {
    if (holder({space, keys[i]}) == nullptr) {
      ids.push_back({space, keys[i]});
      parents.push_back(i != 0 ? std::optional(keys[i - 1]) : std::nullopt);
    }
  }
  std::vector<Level*> tiers;
  for (const auto& level : levels_) {
    if (level->shared && level->number >= call.untried) {
      tiers.push_back(level.get());
      if (level->sighted.size() > most_sighted) {
        level->sighted.clear();
      }
    }
  }
  std::size_t next = 0;
  for (std::size_t turn = 0, stuck = 0; next < ids.size() && stuck < tiers.size(); ++turn) {
    Level& level = *tiers[turn % tiers.size()];
    std::size_t count = 0;
    try {
      call.lock.unlock();
      const Undo lock_again([&] { call.lock.lock(); });
      count = std::min(level.outer->count_leading(std::span(ids).subspan(next)), ids.size() - next);
    } catch (const std::exception& error) {
      level.note_error(error.what());
    }
    stuck = count != 0 ? 1 : stuck + 1;
    for (; count != 0; --count, ++next) {
      level.sighted[ids[next]] = parents[next];
    }
    if (next < ids.size()) {
      level.sighted.erase(ids[next]);
    }
  }
}

// Everything may change while it waits, so each round looks afresh.
StoreState::Sent StoreState::send(Call& call, BlockMove transfer, Need need) {
  using Room = SlotTable::Room;
  Level& to = *transfer.to;
  do {
    if (to.table.find(transfer.id) != no_slot) {
      return Sent::there;
    }
    Level* from = transfer.from = source_of(call, transfer.id, to);
    if (from == nullptr) {
      return Sent::no_source;
    }
    transfer.from_slot = from->table.find(transfer.id);
    if (!transfer.parent) {
      transfer.parent =
          from->shared ? from->sighted.at(transfer.id) : from->table.parent_of(transfer.from_slot);
    }
    TransferQueue& queue = from->in_memory() ? to.writes : from->loads;
    if (queue.waiting.size() >= options_.queue) {
      continue;
    }
    // The entry comes first, since an eviction cannot be taken back.
    enqueue(queue, transfer);
    Undo undo([&] { queue.waiting.pop_back(); });
    if (!to.shared) {
      const auto [room, slot] =
          to.table.claim(transfer.id, transfer.parent, need == Need::optional);
      if (room == Room::declined || (room == Room::held && need == Need::optional)) {
        return Sent::no_room;
      }
      if (room != Room::found) {
        continue;
      }
      queue.waiting.back().to_slot = slot;
      to.table.list(slot, transfer.id, transfer.parent, Contents::arriving);
      to.table.begin_transfer(slot);
    }
    if (!from->shared) {
      from->table.begin_transfer(transfer.from_slot);
    }
    undo.dismiss();
    return Sent::there;
  } while (call.wait());
  return Sent::late;
}

// Through the tiers in memory that lie on the way, which keep a copy.
StoreState::Sent StoreState::promote(Call& call, const BlockId& id, std::optional<Key> parent,
                                     Level& to, Need need) {
  if (const Level* from = source_of(call, id, to);
      from != nullptr && to.table.find(id) == no_slot) {
    for (std::size_t number = from->number; number > to.number + 1;) {
      if (Level& between = *levels_[--number]; between.in_memory()) {
        send(call, {.id = id, .parent = parent, .to = &between}, Need::optional);
      }
    }
  }
  return send(call, {.id = id, .parent = parent, .to = &to}, need);
}

// The caller holds the block in `from`. Only a new block goes to the shared tiers.
void StoreState::demote(Call& call, const BlockId& id, const std::optional<Key>& parent,
                        const Level& from, bool is_new) noexcept {
  const std::uint64_t flushes = flushes_;
  ++demoting_[flushes % 2];
  for (const auto& level : std::span(levels_).first(tiers_)) {
    if (level->in_memory() ? level->number <= from.number : level->shared && !is_new) {
      continue;
    }
    const BlockMove transfer{
        .id = id, .parent = parent, .to = level.get(), .owed = is_new && !level->in_memory()};
    Sent sent = Sent::late;
    const bool decided = succeeds([&] { sent = send(call, transfer, Need::optional); });
    if (!decided || sent == Sent::late) {
      level->note_error(decided ? "a block found no room in time"
                                : "the heap had no room for a transfer");
      note_unwritten(transfer);
    }
  }
  if (--demoting_[flushes % 2] == 0 && flushes != flushes_) {
    changed_.notify_all();
  }
}

void StoreState::retry_writes(Call& call, Level& level) {
  for (const BlockMove& write : std::exchange(level.unwritten, {})) {
    Sent sent = Sent::late;
    const bool decided = succeeds([&] { sent = send(call, write, Need::optional); });
    if (!decided || sent == Sent::late) {
      note_unwritten(write);
    } else if (sent == Sent::no_source) {
      ++level.lost;
    } else {
      call.deadline.reset();
    }
  }
}

void StoreState::flush() {
  Call call(*this);
  call.lock.unlock();
  const std::lock_guard one_at_a_time(flushing_);
  call.lock.lock();
  // A block counts as stored while its put still waits for room in a queue.
  const std::size_t& earlier = demoting_[flushes_++ % 2];
  changed_.wait(call.lock, [&] { return earlier == 0; });
  const auto drain = [&] {
    const std::uint64_t ticket = tickets_;
    changed_.wait(call.lock, [&] { return is_done(ticket); });
  };
  drain();
  for (const auto& level : levels_) {
    retry_writes(call, *level);
  }
  drain();

  std::exception_ptr first;  // one tier's trouble does not keep the others from being flushed
  for (const auto& level : levels_) {
    try {
      if (level->outer) {
        call.lock.unlock();
        const Undo lock_again([&] { call.lock.lock(); });
        level->outer->flush();
      }
    } catch (const std::exception& error) {
      level->note_error(error.what());
      first = first ? first : std::current_exception();
    }
    if (const std::size_t count = level->unwritten.size() + level->lost; count != 0 && !first) {
      first = std::make_exception_ptr(
          Error(level->shared ? ErrorCode::transport : ErrorCode::io,
                std::to_string(count) + (count == 1 ? " write" : " writes") + " did not reach " +
                    level->title() + ": " + level->stats.last_error));
      level->lost = 0;
    }
  }
  if (first) {
    std::rethrow_exception(first);
  }
}

}  // namespace tenure
