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
    for (BlockMove& load : level->loads.waiting) {
      load.owed = load.owed && load.id != id;
    }
    const auto drop = [&](const BlockId& listed) {
      if (const Slot slot = level->table.find(listed); slot != no_slot) {
        drop_copy(*level, slot, tickets_);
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
bool StoreState::is_pending(Level& level, std::uint64_t ticket, Work work) noexcept {
  const auto is_in_reach = [&](const BlockMove& write) {
    const Level* from = source_of(write.id, level, {});
    return from == nullptr || (from->in_memory() && !from->is_awaited(from->table.find(write.id)));
  };
  const auto is_due = [&](const BlockMove& move) { return move.ticket <= ticket; };
  const auto counts = [&](const BlockMove& write) {
    return is_due(write) && (work == Work::all || write.owed) &&
           (work != Work::in_reach || is_in_reach(write));
  };
  const auto has = [&](const TransferQueue& queue, auto match) {
    return std::ranges::any_of(queue.waiting, match) ||
           std::ranges::any_of(workers_, [&](const Worker& worker) {
             return &worker.queue == &queue && std::ranges::any_of(worker.batch, match);
           });
  };
  const auto has_relay = [&](const auto& from) {
    return has(from->loads,
               [&](const BlockMove& load) { return load.to == &level && counts(load); });
  };
  return has(level.writes, is_due) || (work == Work::all && has(level.loads, is_due)) ||
         std::any_of(level.checks.begin(), level.checks.end(), is_due) ||
         std::any_of(level.backlog.begin(), level.backlog.end(), counts) ||
         (level.relays != 0 && std::any_of(levels_.begin(), levels_.end(), has_relay));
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

// Of the writes and erasures. Throws if the tier stands still, or a disk that has to supply it.
void StoreState::drain(Call& call, Level& level, std::uint64_t ticket, const std::string& what) {
  while (is_pending(level, ticket, Work::owed)) {
    if (const Duration patience = patience_with(level);
        patience != Duration::max() &&
        level.writes.silence(*level.outer, Clock::now()) >= patience) {
      throw tier_error(level, what + " did not reach ",
                       ": it made no progress in " + std::to_string(patience.count()) + " ms");
    }
    for (const auto& disk : levels_) {
      if (level.shared && disk->is_local() && is_silent(*disk, patience_with(*disk)) &&
          !is_pending(level, ticket, Work::in_reach)) {
        throw tier_error(level, what + " did not reach ",
                         ": they are on " + disk->title() + ", which makes no progress");
      }
    }
    call.pause();
  }
}

// The kernel tells nothing of a flush's progress, so the whole of one counts as standing still.
void StoreState::run_on_tier(Call& call, Level& level, void (OuterTier::*function)()) {
  const auto started = start_call(level, function);
  while (!started->done) {
    if (const Duration patience = patience_with(level);
        level.is_local() && level.calls.silence(*level.outer, Clock::now()) >= patience) {
      throw tier_error(level, "a flush of ",
                       " made no progress in " + std::to_string(patience.count()) + " ms");
    }
    call.pause();
  }
  if (started->error) {
    std::rethrow_exception(started->error);
  }
}

// The block may also lie in a slot from which it was evicted, and whose next write is still queued.
void StoreState::confirm_erasure(Call& call, Level& level, std::uint64_t ticket) {
  retry_erasures(level);
  drain(call, level, ticket, "an erasure");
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

void StoreState::flush_tier(Call& call, Level& level, std::uint64_t ticket, Told& told) {
  drain(call, level, ticket, "the latest writes");
  level.table.widen();
  retry_erasures(level);
  for (const BlockMove& write : std::exchange(level.unwritten, {})) {
    defer(write);
  }
  drain(call, level, ticket, "the latest writes");
  const std::size_t lost = level.lost;
  const std::size_t writes = level.unwritten.size() + (lost - level.lost_and_told);
  const std::size_t erasures =
      (writes == 0 ? level.uncleared.size() : 0) +  // each failed write brings one
      static_cast<std::size_t>(std::count_if(level.erased.begin(), level.erased.end(),
                                             [](const auto& one) { return one.second.failed; }));
  const std::string cause = ": " + level.stats.last_error;
  run_on_tier(call, level, &OuterTier::flush);
  told.lost = lost;
  if (writes != 0 || erasures != 0) {
    throw tier_error(level,
                     (writes != 0 ? counted(writes, "write") : "") +
                         (writes != 0 && erasures != 0 ? " and " : "") +
                         (erasures != 0 ? counted(erasures, "erasure") : "") + " did not reach ",
                     cause);
  }
  if (const std::optional<std::string>& limit = level.size_limit) {
    told.size_limit = true;
    throw tier_error(level, "", " cannot grow to its size, and evicts blocks instead: " + *limit);
  }
}

// The local tiers come first, so that they are durable however long a server takes.
void StoreState::flush(Call& call) {
  const std::uint64_t ticket = tickets_;
  awaited_ = ticket;
  std::vector<Told> told(levels_.size());
  std::optional<Error> trouble;  // one tier's does not keep the others from being flushed
  for (const bool shared : {false, true}) {
    for (const auto& level : levels_) {
      try {
        if (level->outer && level->shared == shared) {
          flush_tier(call, *level, ticket, told[level->number]);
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
  while (any_level([&](const auto& level) { return is_pending(*level, ticket, Work::all); }) &&
         !any_level([&](const auto& level) { return is_silent(*level, patience_with(*level)); })) {
    call.pause();
  }
  for (const auto& level : levels_) {  // only now, since an interrupt tells the caller nothing
    level->lost_and_told = std::max(level->lost_and_told, told[level->number].lost);
    if (told[level->number].size_limit) {
      level->size_limit.reset();
    }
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
