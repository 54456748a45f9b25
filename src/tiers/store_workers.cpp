// The background threads: one writes into each tier, and a few load from each outer tier, or make
// its other calls.
#include <algorithm>
#include <system_error>

#include "os/thread.hpp"
#include "tiers/store_state.hpp"

namespace tenure {
namespace {

Contents contents_at_source(const BlockMove& move) noexcept {
  return move.pinned ? move.from->table[move.from_slot].contents : Contents::ready;
}

// Others go on while one waits for a server, or for a whole flush.
constexpr std::size_t callers_of_a_shared_tier = 4;
constexpr std::size_t callers_of_a_local_tier = 1;

}  // namespace

StoreState::Worker::Worker(Level& owner, TransferQueue& served, std::size_t block_size)
    : level(owner),
      queue(served),
      limit(&served == &owner.calls ? 1 : batch_limit(owner, block_size)),
      mover(block_size, limit) {
  batch.reserve(limit);
}

void StoreState::start_workers() {
  const auto memories = std::count_if(levels_.begin(), levels_.end(),
                                      [](const auto& level) { return level->in_memory(); });
  for (const auto& level : std::span(levels_).first(tiers_)) {
    const auto add = [&](TransferQueue& queue, std::size_t count) {
      while (count-- != 0) {
        workers_.emplace_back(*level, queue, options_.block_size);
      }
    };
    add(level->writes, level->outer || memories > 1 ? 1 : 0);
    if (level->outer) {
      add(level->loads, std::max<std::size_t>(level->traits.readers, 1));
      add(level->calls, level->shared ? callers_of_a_shared_tier : callers_of_a_local_tier);
    }
  }
  try {
    for (Worker& worker : workers_) {
      worker.thread = start_thread("tenure-tiers", [self = self_, &worker] { self->work(worker); });
      ++worker.level.threads;
    }
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::operation_failed,
                "the block store cannot start its " + std::to_string(workers_.size()) +
                    " threads: " + error.what() + "; see the limits on processes and addresses");
  }
}

std::shared_ptr<TierCall> StoreState::start_call(Level& level,
                                                 std::function<void(OuterTier&)> run) {
  auto call = std::make_shared<TierCall>(TierCall{std::move(run)});
  level.calls.push({.task = Task::call, .to = &level, .call = call});
  return call;
}

// Into memory, a transfer may pass those whose source is still arriving. Outer tiers need the
// order. Returns whether any left the queue, which its length does not tell: a failure may add an
// erasure.
bool StoreState::take_batch(Worker& worker) noexcept {
  bool took = false;
  TransferQueue& queue = worker.queue;
  for (std::size_t i = 0; i < queue.waiting.size() && worker.batch.size() < worker.limit;) {
    const Contents source = contents_at_source(queue.waiting[i]);
    if (source == Contents::arriving && queue.waiting[i].to->in_memory()) {
      ++i;
      continue;
    }
    if (source == Contents::arriving ||
        (!worker.batch.empty() && queue.waiting[i].task != worker.batch[0].task)) {
      break;
    }
    BlockMove move = queue.take(i);
    took = true;
    move.replaces = !move.to->erased.empty() && move.to->erased.contains(move.id);
    // A later write has replaced the block, or the caller has stopped waiting.
    if ((move.task == Task::erase && move.to->shared && !move.replaces) ||
        move.call.use_count() == 1) {
      continue;
    }
    if (source == Contents::failed) {
      if (move.owed) {  // `flush` will be asked why
        move.to->note_error(move.from->stats.last_error);
      }
      finish(move, {});
      continue;
    }
    move.layout = move.relayed ? move.layout : layout_;
    if (move.pinned && move.from->layouts.contains(move.from_slot)) {
      move.layout = move.from->layouts[move.from_slot];
    }
    worker.batch.push_back(std::move(move));
  }
  return took;
}

void StoreState::announce() noexcept {
  changed_.notify_all();
  for (const auto& level : levels_) {
    if (!level->writes.waiting.empty() || !level->backlog.empty()) {
      level->writes.wake.notify_one();
    }
    if (!level->loads.waiting.empty()) {
      level->loads.wake.notify_one();
    }
  }
}

void StoreState::run_batch(Worker& worker, std::unique_lock<std::mutex>& lock) noexcept {
  const auto unlocked = [&](Worker::Phase phase, const auto& step) {
    worker.phase = phase;
    lock.unlock();
    step();
    lock.lock();
  };
  Level& level = worker.level;
  bool calls_tier = false;
  unlocked(Worker::Phase::preparing, [&] { calls_tier = worker.mover.prepare(worker.batch); });
  if (!calls_tier) {
    return;
  }
  if (level.shared && level.may_lag && &worker.queue == &level.writes &&
      worker.batch.front().task == Task::copy) {
    for (std::size_t i = 0; i < worker.batch.size(); ++i) {
      finish_at_source(worker.batch[i], worker.mover.outcomes()[i]);
    }
    announce();
  }
  worker.queue.begin_call();
  unlocked(Worker::Phase::in_tier, [&] { worker.mover.call_tier(worker.batch); });
  worker.queue.end_call();
  if (&worker.queue == &level.loads && worker.batch.front().task == Task::copy &&
      !std::all_of(worker.batch.begin(), worker.batch.end(), moves_in_place)) {
    for (BlockMove& load : worker.batch) {
      load.cancelled = load.cancelled || stopping_;  // its memory may be the caller's again
    }
    unlocked(Worker::Phase::landing, [&] { worker.mover.land(worker.batch); });
  }
}

void StoreState::work(Worker& worker) noexcept {
  std::shared_ptr<OuterTier> closed;  // by its last thread, without the lock
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const bool fed = feed(worker);
    if (!take_batch(worker) && !fed) {
      worker.queue.wake.wait(lock);
      continue;
    }
    feed(worker);
    announce();
    if (worker.batch.empty()) {
      continue;
    }
    run_batch(worker, lock);
    for (std::size_t i = 0; i < worker.batch.size() && !stopping_; ++i) {
      finish(worker.batch[i], worker.mover.outcomes()[i]);
    }
    worker.batch.clear();
    worker.phase = Worker::Phase::idle;
    announce();
  }
  if (--worker.level.threads == 0) {
    closed = std::move(worker.level.outer);
  }
  worker.phase = Worker::Phase::ended;
  changed_.notify_all();
}

}  // namespace tenure
