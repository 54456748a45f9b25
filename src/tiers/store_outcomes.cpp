// What the end of a transfer or an erasure changes in the index.
#include "base/undo.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

// Evicting is no cure where a full file system refuses even to overwrite a block.
bool found_no_room(const BlockMove& move, const Mover::Outcome& outcome) noexcept {
  return !move.overwrites &&
         (outcome.result == IoResult::full || outcome.result == IoResult::capped);
}

}  // namespace

void StoreState::erase_slot(Level& level, Slot slot, std::uint64_t ticket) noexcept {
  const BlockMove erasure{.task = Task::erase, .to = &level, .to_slot = slot, .ticket = ticket};
  if (!succeeds([&] { level.writes.push(erasure); })) {
    level.note_error("the heap had no room for an erasure");
    finish_erasure(erasure, false);
  }
}

// A local tier must not find the slot's last block again when it reopens.
void StoreState::collect(Level& level, Slot slot, std::uint64_t ticket) noexcept {
  if (level.table.collect(slot) && level.is_local()) {
    erase_slot(level, slot, ticket);
  }
}

// A load may keep the slot for any time, so the erasure does not wait for it. It is then a miss.
void StoreState::drop_copy(Level& level, Slot slot, std::uint64_t ticket) noexcept {
  level.table.unlist(slot);
  level.table.collect(slot);
  if (level.is_local()) {
    erase_slot(level, slot, ticket);
  }
}

// Also for a write that has taken the place of what was erased.
void StoreState::finish_erasure(const BlockMove& move, bool done) noexcept {
  Level& level = *move.to;
  if (!level.shared) {
    if (done) {
      level.uncleared.erase(move.to_slot);
    } else if (!succeeds([&] { level.uncleared.insert(move.to_slot); })) {
      ++level.lost;
    }
    return;
  }
  const auto tombstone = level.erased.find(move.id);
  if (tombstone != level.erased.end() && tombstone->second.ticket <= move.ticket) {
    tombstone->second.failed = true;
    if (done) {
      level.erased.erase(tombstone);
    }
  }
}

// Only a wrong checksum drops a local copy. A read error may pass.
void StoreState::finish_at_source(BlockMove& move, const Mover::Outcome& outcome) noexcept {
  Level& from = *move.from;
  const bool is_at_fault = outcome.result != IoResult::done && outcome.culprit == &from;
  if (from.shared && is_at_fault) {
    from.sighted.erase(move.id);
  } else if (from.shared) {
    from.checked.mark(move.id);
  } else if (move.pinned && from.is_local() && outcome.culprit == &from) {
    if (!is_at_fault || outcome.result == IoResult::failed) {
      from.table.set_doubtful(move.from_slot, is_at_fault);
    } else if (from.table[move.from_slot].transfers > 1) {
      drop_copy(from, move.from_slot, move.ticket);
    } else {
      from.table.unlist(move.from_slot);  // it is erased as it is unpinned
    }
  }
  unpin(move);
}

void StoreState::finish_at_target(const BlockMove& move, const Mover::Outcome& outcome) noexcept {
  Level& to = *move.to;
  bool done = outcome.result == IoResult::done;
  if (done && to.in_memory() && layout_ == any_layout && outcome.layout != any_layout) {
    done = succeeds([&] { to.layouts[move.to_slot] = outcome.layout; });
  }
  if (done && (move.replaces || !to.uncleared.empty())) {
    finish_erasure(move, true);
  }
  if (to.shared) {
    return;
  }
  if (found_no_room(move, outcome)) {
    to.table.retire(move.to_slot);
    if (!std::exchange(to.ran_out, true)) {
      succeeds([&] {
        to.stats.notes.push_back("it ran out of room before it was full, and evicts from there");
        to.size_limit =
            outcome.result == IoResult::capped ? std::optional(outcome.error) : std::nullopt;
      });
    }
  }
  to.table.end_transfer(move.to_slot);
  to.table.arrive(move.to_slot, done);
  collect(to, move.to_slot, move.ticket);
}

// A block that was erased during its relay goes no further.
void StoreState::finish_relay(BlockMove& move, const Mover::Outcome& outcome) noexcept {
  const bool goes_on = outcome.result == IoResult::done && move.from->table[move.from_slot].listed;
  finish_at_source(move, outcome);
  --move.to->relays;
  BlockMove write = move;
  write.task = Task::copy;
  write.layout = outcome.layout;
  if (!goes_on || !succeeds([&] { write.to->writes.push(write); })) {
    note_unwritten(write);
  }
}

void StoreState::finish(BlockMove& move, const Mover::Outcome& outcome) noexcept {
  const bool done = outcome.result == IoResult::done;
  const bool was_erased = move.pinned && outcome.culprit == move.from &&
                          outcome.result == IoResult::corrupt &&
                          !move.from->table[move.from_slot].listed;
  if (!done && outcome.result != IoResult::missing && outcome.culprit != nullptr && !was_erased) {
    outcome.culprit->note_error(outcome.error);
    if (outcome.culprit->in_memory()) {
      ++memory_faults_;
      faulty_memory_ = outcome.culprit;
    }
  }
  if (move.task == Task::call) {
    move.call->done = true;
  } else if (move.task == Task::erase) {
    finish_erasure(move, done);
  } else if (move.task == Task::relay) {
    finish_relay(move, outcome);
  } else if (move.task == Task::check) {
    if (outcome.result == IoResult::missing) {
      defer(move);
    }
  } else {
    if (done) {
      move.from->stats.read_bytes += options_.block_size;
      move.to->stats.written_bytes += options_.block_size;
    } else if (found_no_room(move, outcome) && move.to->table[move.to_slot].listed) {
      defer(move);
    } else {
      note_unwritten(move);
    }
    finish_at_source(move, outcome);
    if (!move.cancelled) {
      finish_at_target(move, outcome);
    }
  }
}

}  // namespace tenure
