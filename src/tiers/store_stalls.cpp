// Waiting, and what frees the other tiers from one that is remote or has stalled.
#include <algorithm>

#include "base/undo.hpp"
#include "os/wait.hpp"
#include "tiers/store_state.hpp"

namespace tenure {

StoreState::Call::Call(StoreState& store, Needs needs) : state(store) {
  if (store.fork_guard_.inherited()) [[unlikely]] {
    throw Error(ErrorCode::not_accessible,
                "this block store belongs to the parent process: open a new one after fork");
  }
  lock = std::unique_lock(store.mutex_);
  if (needs == Needs::open_store) {
    require_open();
  }
}

void StoreState::Call::require_open() const {
  if (state.closing_) [[unlikely]] {
    throw Error(ErrorCode::invalid_argument, "the block store is closed");
  }
}

void StoreState::Call::pause() {
  const Clock::time_point now = Clock::now();
  if (state.find_stalls(now)) {
    return;
  }
  const Clock::time_point tick = now + interrupt_interval;
  ++state.waiters_;
  const Undo leave([&] { --state.waiters_; });
  Undo hurry([&] { state.hurried_ = true; });
  interruptibly::wait_once(state.changed_, lock, deadline > now ? std::min(*deadline, tick) : tick);
  hurry.dismiss();
  if (state.stopping_) {
    require_open();
  }
}

bool StoreState::Call::wait() {
  constexpr Duration no_end = std::chrono::years(100);
  const Clock::time_point now = Clock::now();
  if (state.find_stalls(now)) {
    deadline.reset();
    return true;
  }
  if (!deadline) {
    deadline = now + std::min(state.options_.timeout, no_end);
  }
  if (now >= *deadline) {
    return false;
  }
  pause();
  return true;
}

bool StoreState::Call::wait_for_transfers() {
  if (const std::uint64_t made = state.local_progress(); std::exchange(progress, made) != made) {
    deadline.reset();
  }
  return wait();
}

std::uint64_t StoreState::local_progress() const noexcept {
  std::uint64_t sum = 0;
  for (const auto& level : levels_) {
    if (level->is_local()) {
      sum += level->writes.progress(*level->outer) + level->loads.progress(*level->outer);
    }
  }
  return sum;
}

// The first progress ends a stall, and from then on the tier loses no write.
bool StoreState::is_stalled(Level& level, TransferQueue& queue) noexcept {
  if (queue.stalled_at && queue.stalled_at != queue.progress(*level.outer)) {
    queue.stalled_at.reset();
    if (&queue == &level.writes) {
      for (BlockMove& write : level.backlog) {
        pin(write);
      }
    }
  }
  return queue.stalled_at.has_value();
}

bool StoreState::is_behind(Level& level) noexcept {
  return level.may_lag && (level.shared || is_stalled(level, level.writes));
}

// Returns whether there is a new one.
bool StoreState::find_stalls(Clock::time_point now) noexcept {
  const Duration patience = std::min(options_.stall, options_.timeout);
  bool found = false;
  for (const auto& level : levels_) {
    for (TransferQueue* queue : {&level->writes, &level->loads}) {
      if (!level->is_local() || !level->may_lag || is_stalled(*level, *queue) ||
          queue->silence(*level->outer, now) < patience) {
        continue;
      }
      queue->stalled_at = queue->seen_progress();
      queue == &level->writes ? shed_writes(*level) : mark_loads(*level);
      found = true;
    }
  }
  if (found) {
    pass_on_slowness();
    announce();
  }
  return found;
}

// Every write goes back to the backlog, and lets go of its source. The one exception is a slot that
// the tier is reading in place.
void StoreState::shed_writes(Level& level) noexcept {
  for (BlockMove& write : level.backlog) {
    unpin(write);
  }
  for (Worker& worker : workers_) {
    for (BlockMove& write : worker.batch) {
      if (&worker.queue != &level.writes || write.task != Task::copy) {
        continue;
      }
      if (level.table[write.to_slot].listed) {
        defer(write);
      }
      write.owed = false;
      level.table.unlist(write.to_slot);
      level.table.mark_slow(write.to_slot);
      if (moves_in_place(write)) {
        write.from->table.mark_slow(write.from_slot);
      } else {
        unpin(write);
      }
    }
  }
  withdraw(level.writes, [&](const BlockMove& write) {
    defer(write);
    return true;
  });
}

void StoreState::mark_loads(Level& level) noexcept {
  const auto mark = [](const BlockMove& load) {
    if (!load.cancelled) {
      load.from->table.mark_slow(load.from_slot);
    }
    if (!load.cancelled && load.task == Task::copy) {
      load.to->table.mark_slow(load.to_slot);
    }
  };
  std::for_each(level.loads.waiting.begin(), level.loads.waiting.end(), mark);
  for (const Worker& worker : workers_) {
    if (&worker.queue == &level.loads) {
      std::for_each(worker.batch.begin(), worker.batch.end(), mark);
    }
  }
}

// To the queued copies whose source is awaited. An outer tier keeps the order of its queue, so
// there they would hold up the rest.
void StoreState::pass_on_slowness() noexcept {
  const auto is_held_up = [](const BlockMove& move) {
    return move.pinned && move.from->is_awaited(move.from_slot);
  };
  for (std::size_t hop = 0; hop < levels_.size(); ++hop) {
    for (const auto& level : levels_) {
      for (TransferQueue* queue : {&level->writes, &level->loads}) {
        for (BlockMove& move : queue->waiting) {
          if (is_held_up(move) && move.to->in_memory()) {
            move.to->table.mark_slow(move.to_slot);
            queue->counted -= std::exchange(move.counted, false) ? 1 : 0;
          }
        }
      }
    }
  }
  for (const auto& level : levels_) {
    withdraw(level->writes,
             [&](const BlockMove& write) { return !level->in_memory() && is_held_up(write); });
    for (BlockMove& write : level->backlog) {
      if (is_held_up(write)) {
        unpin(write);
      }
    }
  }
}

// The local tiers that have the block and whose loads stand still, unless the call avoids them.
StoreState::TierSet StoreState::stalled_holders(const Call& call, const BlockId& id) noexcept {
  TierSet stalled;
  for (const auto& level : levels_) {
    stalled[level->number] =
        level->is_local() && level->table.find(id) != no_slot && is_stalled(*level, level->loads);
  }
  return stalled & ~call.failed;
}

// If another outer tier has the block, the call avoids these from now on, and the slots that wait
// for the block are no longer listed.
bool StoreState::go_round(Call& call, const BlockId& id, TierSet stalled) {
  const auto has_block = [&](const auto& level) {
    if (level->in_memory() || stalled[level->number] || call.failed[level->number]) {
      return false;
    }
    if (!level->shared) {
      return level->table.find(id) != no_slot;
    }
    return !level->erased.contains(id) && ask(call, *level, {&id, 1}, Need::optional) != 0;
  };
  if (std::none_of(levels_.begin(), levels_.end(), has_block)) {
    return false;
  }
  call.failed |= stalled;
  call.deadline.reset();
  for (const auto& level : levels_) {
    const Slot slot = level->in_memory() ? level->table.find(id) : no_slot;
    if (slot != no_slot && level->is_awaited(slot)) {
      level->table.unlist(slot);
    }
  }
  return true;
}

// For a tier whose slots are all held or slow: gives up the latest prefetch into one of them.
bool StoreState::cancel_a_load(Level& level) noexcept {
  BlockMove* latest = nullptr;
  const auto consider = [&](BlockMove& load) {
    if (load.to == &level && !load.cancelled && level.is_awaited(load.to_slot) &&
        level.table[load.to_slot].holds == 0 &&
        (latest == nullptr || load.ticket > latest->ticket)) {
      latest = &load;
    }
  };
  for (Worker& worker : workers_) {
    for (BlockMove& load : worker.batch) {
      if (worker.phase == Worker::Phase::in_tier && load.task == Task::copy &&
          !moves_in_place(load)) {
        consider(load);
      }
    }
  }
  const BlockMove* const under_way = latest;
  for (const auto& other : levels_) {
    std::for_each(other->loads.waiting.begin(), other->loads.waiting.end(), consider);
  }
  std::for_each(level.writes.waiting.begin(), level.writes.waiting.end(), consider);
  if (latest == nullptr) {
    return false;
  }
  const Slot slot = latest->to_slot;
  if (latest == under_way) {
    latest->cancelled = true;
    finish_at_target(*latest, {});
  }
  const auto is_in_vain = [&](const BlockMove& move) {
    return (move.to == &level && move.to_slot == slot) ||
           (move.pinned && move.from->table[move.from_slot].contents == Contents::failed &&
            !move.owed);
  };
  for (bool more = true; std::exchange(more, false);) {
    for (const auto& other : levels_) {
      more = withdraw(other->writes, is_in_vain) || more;
      more = withdraw(other->loads, is_in_vain) || more;
    }
  }
  announce();
  return true;
}

}  // namespace tenure
