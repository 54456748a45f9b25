// The background threads: one writes into each tier, and a few load from each outer tier.
#include <algorithm>
#include <system_error>

#include "base/undo.hpp"
#include "os/thread.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

Contents contents_at_source(const BlockMove& transfer) noexcept {
  return transfer.from == nullptr || transfer.from->shared
             ? Contents::ready
             : transfer.from->table[transfer.from_slot].contents;
}

}  // namespace

StoreState::Worker::Worker(TransferQueue& served, std::size_t block_size, std::size_t most)
    : queue(served),
      limit(std::max<std::size_t>(std::min(most, staging_limit / block_size), 1)),
      mover(block_size, limit) {
  batch.reserve(limit);
}

void StoreState::start_workers() {
  const auto memories = std::count_if(levels_.begin(), levels_.end(),
                                      [](const auto& level) { return level->in_memory(); });
  for (const auto& level : std::span(levels_).first(tiers_)) {
    const OuterTier::Traits& traits = level->traits;
    if (level->outer || memories > 1) {
      workers_.emplace_back(level->writes, options_.block_size, traits.batch);
    }
    for (std::size_t i = 0; level->outer && i < std::max<std::size_t>(traits.readers, 1); ++i) {
      workers_.emplace_back(level->loads, options_.block_size, traits.batch);
    }
  }
  try {
    for (Worker& worker : workers_) {
      worker.thread = start_thread("tenure-tiers", [this, &worker] { work(worker); });
    }
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::operation_failed,
                "the block store cannot start its " + std::to_string(workers_.size()) +
                    " threads: " + error.what() + "; see the limits on processes and addresses");
  }
}

void StoreState::enqueue(TransferQueue& queue, BlockMove transfer) {
  transfer.ticket = ++tickets_;
  queue.waiting.push_back(transfer);
  queue.wake.notify_one();
}

bool StoreState::is_done(std::uint64_t ticket) const noexcept {
  return std::all_of(workers_.begin(), workers_.end(), [&](const Worker& worker) {
    return (worker.batch.empty() || worker.batch.front().ticket > ticket) &&
           (worker.queue.waiting.empty() || worker.queue.waiting.front().ticket > ticket);
  });
}

// Into memory, a transfer may pass those whose source is still arriving. Outer tiers need the
// order. Returns whether any left the queue, which its length does not tell: a failure may add an
// erasure.
bool StoreState::take_batch(Worker& worker) noexcept {
  bool took = false;
  std::deque<BlockMove>& waiting = worker.queue.waiting;
  for (std::size_t i = 0; i < waiting.size() && worker.batch.size() < worker.limit;) {
    const BlockMove transfer = waiting[i];
    const Contents source = contents_at_source(transfer);
    if (source == Contents::arriving && transfer.to->in_memory()) {
      ++i;
      continue;
    }
    if (source == Contents::arriving ||
        (!worker.batch.empty() &&
         (transfer.from == nullptr) != (worker.batch[0].from == nullptr))) {
      break;
    }
    waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(i));
    took = true;
    if (source == Contents::failed) {
      if (transfer.owed) {  // `flush` will be asked why
        transfer.to->note_error(transfer.from->stats.last_error);
      }
      finish(transfer, {});
    } else {
      worker.batch.push_back(transfer);
    }
  }
  return took;
}

void StoreState::work(Worker& worker) noexcept {
  const auto announce = [&] {
    changed_.notify_all();
    for (const Worker& other : workers_) {
      if (!other.queue.waiting.empty()) {
        other.queue.wake.notify_one();
      }
    }
  };
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (!take_batch(worker)) {
      worker.queue.wake.wait(lock);
      continue;
    }
    announce();
    if (worker.batch.empty()) {
      continue;
    }
    lock.unlock();
    const std::span<const Mover::Outcome> outcomes = worker.mover.run(worker.batch);
    lock.lock();
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      finish(worker.batch[i], outcomes[i]);
    }
    worker.batch.clear();
    announce();
  }
}

// An outer tier must not find the slot's last block again when it reopens.
void StoreState::collect(Level& level, Slot slot, bool owed) noexcept {
  const BlockMove erasure{.id = level.table[slot].id, .to = &level, .to_slot = slot, .owed = owed};
  if (level.table.collect(slot) && !level.in_memory() &&
      !succeeds([&] { enqueue(level.writes, erasure); })) {
    level.note_error("the heap had no room for an erasure");
    level.lost += owed ? 1 : 0;
  }
}

void StoreState::note_unwritten(const BlockMove& transfer) noexcept {
  constexpr std::size_t most_unwritten = 1 << 16;
  Level& level = *transfer.to;
  if (transfer.owed && (level.unwritten.size() >= most_unwritten ||
                        !succeeds([&] { level.unwritten.push_back(transfer); }))) {
    ++level.lost;
  }
}

void StoreState::finish(const BlockMove& transfer, const Mover::Outcome& outcome) noexcept {
  Level& to = *transfer.to;
  const bool done = outcome.result == IoResult::done;
  if (!done && outcome.result != IoResult::missing && outcome.culprit != nullptr) {
    outcome.culprit->note_error(outcome.error);
    if (outcome.culprit->in_memory()) {
      ++memory_faults_;
      faulty_memory_ = outcome.culprit;
    }
  }
  if (transfer.from == nullptr) {
    to.lost += !done && transfer.owed ? 1 : 0;
    return;
  }
  Level& from = *transfer.from;
  if (done) {
    from.stats.read_bytes += options_.block_size;
    to.stats.written_bytes += options_.block_size;
  } else {
    note_unwritten(transfer);
  }
  const bool source_is_bad = !done && outcome.culprit == &from;
  if (!from.shared) {
    from.table.end_transfer(transfer.from_slot);
    if (source_is_bad) {
      from.table.unlist(transfer.from_slot);
    }
    collect(from, transfer.from_slot, false);
  } else if (source_is_bad) {
    from.sighted.erase(transfer.id);
  }
  if (!to.shared) {
    to.table.end_transfer(transfer.to_slot);
    to.table.arrive(transfer.to_slot, done);
    collect(to, transfer.to_slot, false);
  }
}

}  // namespace tenure
