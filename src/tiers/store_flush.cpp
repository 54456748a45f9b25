// The calls that wait until the tiers outside memory have caught up: erase and flush.
#include <algorithm>
#include <exception>

#include "base/undo.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

std::string counted(std::size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

Error tier_error(const Level& level, const std::string& before, const std::string& after) {
  return {level.shared ? ErrorCode::transport : ErrorCode::io,
          before + level.title() + level.traits.location + after};
}

Error stall_error(const Level& level, const std::string& what, std::chrono::milliseconds patience) {
  return tier_error(level, what + " did not reach ",
                    ": it made no progress in " + std::to_string(patience.count()) + " ms");
}

}  // namespace

// Returns whether a tier that is not shared had it.
bool StoreState::forget(const BlockId& id) noexcept {
  bool found = false;
  for (Worker& worker : workers_) {
    for (BlockMove& move : worker.batch) {
      move.owed = move.owed && move.id != id;
    }
  }
  for (const auto& level : levels_) {
    if (const auto write = level->backlog.find(id); write != level->backlog.end()) {
      unpin(*write);
      level->backlog.erase(write);
    }
    level->unwritten.erase(id);
    level->checks.erase(id);
    level->sighted.erase(id);
    found = found || (!is_buffer(*level) && level->table.find(id) != no_slot);
    withdraw(level->writes,
             [&](const BlockMove& write) { return !level->in_memory() && write.id == id; });
    const auto drop = [&](const BlockId& listed) {
      if (const Slot slot = level->table.find(listed); slot != no_slot) {
        level->table.unlist(slot);
        level->table.collect(slot);
        if (level->is_local()) {
          erase_slot(*level, slot, tickets_);  // even under a load, which then is a miss
        }
      }
    };
    drop(id);
    for (const LayoutTag other : level->other_layouts) {
      drop(hidden(id, other));
    }
  }
  announce();
  return found;
}

void StoreState::retry_erasures(Level& level) noexcept {
  for (auto& entry : level.erased) {
    Level::Tombstone& tombstone = entry.second;
    const BlockMove erasure{
        .task = Task::erase, .id = entry.first, .to = &level, .ticket = tombstone.ticket};
    tombstone.failed = tombstone.failed && !succeeds([&] { level.writes.push(erasure); });
  }
  for (const Slot slot : level.uncleared) {
    if (!level.table[slot].listed) {  // else the write of its new block settles it
      erase_slot(level, slot, 0);
    }
  }
}

// A write that is not owed may wait for another tier to load its block.
bool StoreState::is_pending(Level& level, std::uint64_t ticket, bool only_owed) noexcept {
  const auto is_due = [&](const BlockMove& move) { return move.ticket <= ticket; };
  const auto has_due = [&](auto& work) { return std::any_of(work.begin(), work.end(), is_due); };
  const auto is_busy = [&](const Worker& worker) {
    return (&worker.queue == &level.writes || (!only_owed && &worker.queue == &level.loads)) &&
           has_due(worker.batch);
  };
  return has_due(level.writes.waiting) || (!only_owed && has_due(level.loads.waiting)) ||
         std::any_of(workers_.begin(), workers_.end(), is_busy) || has_due(level.checks) ||
         std::any_of(level.backlog.begin(), level.backlog.end(), [&](const BlockMove& write) {
           return is_due(write) && (write.owed || !only_owed);
         });
}

bool StoreState::is_silent(Level& level, Duration patience) noexcept {
  const Clock::time_point now = Clock::now();
  return level.outer && patience != Duration::max() &&
         (level.writes.silence(*level.outer, now) >= patience ||
          level.loads.silence(*level.outer, now) >= patience);
}

// A shared tier ends each of its calls by itself. Someone who has pressed Ctrl-C wants to leave.
StoreState::Duration StoreState::patience_with(const Level& level) const noexcept {
  if (hurried_ && (closing_ || exiting_)) {
    return options_.stall / 4;
  }
  return level.shared ? Duration::max() : std::max(options_.timeout, options_.stall);
}

// Of the writes and erasures. False if the tier stands still for that long.
bool StoreState::drain(Call& call, Level& level, std::uint64_t ticket, Duration patience) {
  while (is_pending(level, ticket, true)) {
    if (patience != Duration::max() &&
        level.writes.silence(*level.outer, Clock::now()) >= patience) {
      return false;
    }
    call.pause();
  }
  return true;
}

// The kernel tells nothing of a flush's progress, so it has no time limit.
void StoreState::run_on_tier(Call& call, Level& level, void (OuterTier::*function)()) {
  const auto started = start_call(level, function);
  while (!started->done) {
    call.pause();
  }
  if (started->error) {
    std::rethrow_exception(started->error);
  }
}

// The block may also lie in a slot from which it was evicted, and whose next write is still queued.
void StoreState::confirm_erasure(Call& call, Level& level, std::uint64_t ticket) {
  const Duration patience = patience_with(level);
  retry_erasures(level);
  if (!drain(call, level, ticket, patience)) {
    throw stall_error(level, "an erasure", patience);
  }
  if (!level.uncleared.empty()) {
    throw tier_error(level, counted(level.uncleared.size(), "erasure") + " did not reach ",
                     ": " + level.stats.last_error);
  }
  run_on_tier(call, level, &OuterTier::flush_erasures);
}

bool StoreState::erase(const BlockId& id) {
  Call call(*this);
  const std::uint64_t ticket = ++tickets_;
  for (const auto& level : levels_) {
    if (level->shared) {
      level->erased[id] = {.ticket = ticket, .failed = true};
      level->writes.push({.task = Task::erase, .id = id, .to = level.get(), .ticket = ticket});
      level->erased[id].failed = false;
    }
  }
  const bool found = forget(id);
  for (const auto& level : levels_) {
    if (level->is_local()) {
      confirm_erasure(call, *level, ticket);
    }
  }
  // The tombstone hides a copy that a shared tier keeps for longer, and `flush` answers for that.
  for (const auto& level : levels_) {
    const auto is_under_way = [&] {
      const auto tombstone = level->erased.find(id);
      return tombstone != level->erased.end() && !tombstone->second.failed;
    };
    while (is_under_way() && level->writes.silence(*level->outer, Clock::now()) < options_.stall) {
      call.pause();
    }
  }
  return found;
}

void StoreState::flush_tier(Call& call, Level& level, std::uint64_t ticket) {
  const Duration patience = patience_with(level);
  bool drained = drain(call, level, ticket, patience);
  if (drained) {
    level.table.widen();
    retry_erasures(level);
    for (const BlockMove& write : std::exchange(level.unwritten, {})) {
      defer(write);
    }
    drained = drain(call, level, ticket, patience);
  }
  if (!drained) {
    throw stall_error(level, "the latest writes", patience);
  }
  const std::size_t writes = level.unwritten.size() + level.lost;
  const std::size_t lost = level.lost;
  const std::size_t erasures =
      (writes == 0 ? level.uncleared.size() : 0) +  // each failed write brings one
      static_cast<std::size_t>(std::count_if(level.erased.begin(), level.erased.end(),
                                             [](const auto& one) { return one.second.failed; }));
  const std::string cause = ": " + level.stats.last_error;
  run_on_tier(call, level, &OuterTier::flush);
  level.lost -= std::min(lost, level.lost);
  if (writes != 0 || erasures != 0) {
    throw tier_error(level,
                     (writes != 0 ? counted(writes, "write") : "") +
                         (writes != 0 && erasures != 0 ? " and " : "") +
                         (erasures != 0 ? counted(erasures, "erasure") : "") + " did not reach ",
                     cause);
  }
  if (const std::optional<std::string> limit = std::exchange(level.size_limit, {})) {
    throw tier_error(level, "", " cannot grow to its size, and evicts blocks instead: " + *limit);
  }
}

// The local tiers come first, so that they are durable however long a server takes.
void StoreState::flush(Call& call) {
  const std::uint64_t ticket = tickets_;
  std::optional<Error> trouble;  // one tier's does not keep the others from being flushed
  for (const bool shared : {false, true}) {
    for (const auto& level : levels_) {
      try {
        if (level->outer && level->shared == shared) {
          flush_tier(call, *level, ticket);
        }
      } catch (const Error& error) {
        if (stopping_) {
          throw;
        }
        trouble = !trouble
                      ? error
                      : Error(trouble->code(), std::string(trouble->what()) + "; " + error.what());
      }
    }
  }
  const auto any_level = [&](auto holds) {
    return std::any_of(levels_.begin(), levels_.end(), holds);
  };
  while (any_level([&](const auto& level) { return is_pending(*level, ticket, false); }) &&
         !any_level([&](const auto& level) { return is_silent(*level, patience_with(*level)); })) {
    call.pause();
  }
  answered_ = std::max(answered_, ticket);
  renew_checks(true);
  if (trouble) {
    throw Error(*trouble);
  }
}

void StoreState::flush() {
  Call call(*this);
  flush(call);
}

}  // namespace tenure
