// The writes that follow a block down the tiers, and where they wait when a tier cannot take them.
#include <algorithm>

#include "base/undo.hpp"
#include "tiers/store_state.hpp"

namespace tenure {

// The caller holds the block in `from`. Only a new block goes to the shared tiers.
void StoreState::demote(const BlockId& id, const std::optional<Key>& parent, const Level& from,
                        bool is_new) noexcept {
  for (const auto& level : std::span(levels_).first(tiers_)) {
    if (level->in_memory() ? level->number <= from.number : level->shared && !is_new) {
      continue;
    }
    if (level->table.find(id) != no_slot) {
      continue;
    }
    const BlockMove write{.id = id,
                          .parent = parent,
                          .to = level.get(),
                          .owed = is_new && !level->in_memory(),
                          .ticket = ++tickets_};
    Sent sent = Sent::busy;
    if (!is_behind(*level) && !succeeds([&] { sent = try_send(write, Need::optional); })) {
      level->note_error("the heap had no room for a transfer");
      note_unwritten(write);
    } else if (sent == Sent::busy || sent == Sent::too_slow) {
      defer(write);
    } else if (sent == Sent::held) {
      note_unwritten(write);
    }
  }
}

// Slows the caller to the pace of the tiers that keep up.
void StoreState::await_demotion(Call& call, const BlockId& id) {
  const auto is_waiting = [&](const auto& level) {
    const auto write = level->backlog.find(id);
    return write != level->backlog.end() && write->pinned;
  };
  while (std::any_of(levels_.begin(), levels_.end(), is_waiting) && call.wait_for_transfers()) {
  }
}

void StoreState::defer(BlockMove write) noexcept {
  Level& to = *write.to;
  write = {.id = write.id,
           .parent = write.parent,
           .to = &to,
           .owed = write.owed,
           .ticket = write.ticket};
  const bool added = succeeds([&] {
    if (BlockMove& entry = to.backlog.add(write); !is_behind(to)) {
      pin(entry);
    }
  });
  if (!added) {
    to.note_error("the heap had no room for a transfer");
    note_unwritten(write);
  }
  to.writes.wake.notify_one();
}

// The first tier that has the block, so that no two tiers in memory wait for each other's slots.
void StoreState::pin(BlockMove& write) noexcept {
  for (const auto& from : levels_) {
    const Slot slot = from->in_memory() && !write.pinned ? from->table.find(write.id) : no_slot;
    if (slot != no_slot && !from->is_awaited(slot) &&
        (!write.to->in_memory() || from->number < write.to->number)) {
      write.from = from.get();
      write.from_slot = slot;
      write.pinned = true;
      from->table.begin_transfer(slot);
    }
  }
}

void StoreState::unpin(BlockMove& move) noexcept {
  if (std::exchange(move.pinned, false)) {
    move.from->table.end_transfer(move.from_slot);
    collect(*move.from, move.from_slot, move.ticket);
  }
}

// Queues what there is room for, and returns whether any left the backlog. What is queued pins its
// source, so a tier that may lag gets only what its thread is about to take.
bool StoreState::feed(Worker& worker) noexcept {
  Level& level = worker.level;
  const bool lags = level.shared && level.may_lag;
  if (&worker.queue != &level.writes ||
      (lags && !(level.writes.waiting.empty() && worker.batch.empty()))) {
    return false;
  }
  const std::size_t before = level.backlog.size();
  for (auto write = level.backlog.begin(); write != level.backlog.end();) {
    Sent sent = Sent::busy;
    if (lags && level.writes.waiting.size() >= worker.limit) {
      break;
    }
    if (!succeeds([&] { sent = try_send(*write, Need::optional); })) {
      level.note_error("the heap had no room for a transfer");
      sent = Sent::held;
    }
    if (sent == Sent::busy) {
      break;
    }
    if (sent == Sent::too_slow) {
      unpin(*write++);
      continue;
    }
    if (sent == Sent::held) {
      note_unwritten(*write);
    } else if (sent == Sent::no_source && write->owed) {
      level.note_loss();
    }
    unpin(*write);
    write = level.backlog.erase(write);
  }
  // Checks give way to writes, which may never end. So those that a flush waits for take turns.
  const bool is_idle = level.writes.waiting.empty() && worker.batch.empty();
  for (std::size_t count = 0; count < worker.limit && !level.checks.empty() &&
                              (is_idle || level.checks.begin()->ticket <= awaited_);
       ++count) {
    succeeds([&] { level.writes.push(*level.checks.begin()); });
    level.checks.erase(level.checks.begin());
  }
  return level.backlog.size() != before;
}

// From a tier in memory. A shared tier's backlog could go on from a disk, but it would then grow to
// the size of that disk, and `close` would have to wait for all of it.
void StoreState::note_eviction(const BlockId& id) noexcept {
  const auto has_block = [&](const auto& level) {
    return level->in_memory() && level->table.find(id) != no_slot;
  };
  for (const auto& level : levels_) {
    const auto write = level->backlog.find(id);
    if (write == level->backlog.end() || write->pinned || (level->shared && !write->owed) ||
        std::any_of(levels_.begin(), levels_.end(), has_block)) {
      continue;
    }
    if (write->owed) {
      level->note_error("it fell behind, and a block left memory before it could be written");
      level->note_loss();
    }
    level->backlog.erase(write);
  }
}

void StoreState::note_unwritten(BlockMove write) noexcept {
  constexpr std::size_t most_unwritten = 1 << 16;
  Level& level = *write.to;
  write.pinned = false;
  write.relayed.reset();
  if (write.owed && (level.unwritten.size() >= most_unwritten ||
                     !succeeds([&] { level.unwritten.add(write); }))) {
    level.note_loss();
  }
}

// A block that is in use is looked for in each shared tier, from which it may have expired. Nobody
// would put it again, since it is a hit here.
void StoreState::note_use(const BlockId& id, bool always) noexcept {
  constexpr std::size_t most_checks = 1 << 13;
  for (const auto& level : levels_) {
    if (!level->shared || level->checks.size() >= most_checks || level->backlog.contains(id) ||
        !(level->checked.mark(id) || always)) {
      continue;
    }
    succeeds([&] {
      level->checks.add({.task = Task::check, .id = id, .to = level.get(), .ticket = ++tickets_});
    });
    level->writes.wake.notify_one();
  }
}

// Each minute, and after each flush, which has tried the failed erasures itself.
void StoreState::renew_checks(bool flushed) noexcept {
  constexpr std::chrono::minutes round{1};
  const Clock::time_point now = Clock::now();
  if (!flushed && now < round_end_) {
    return;
  }
  round_end_ = now + round;
  for (const auto& level : levels_) {
    level->checked.next_round();
    if (level->shared && !flushed) {
      retry_erasures(*level);
    }
  }
}

}  // namespace tenure
