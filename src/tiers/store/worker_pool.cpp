#include "tiers/store/worker_pool.hpp"

#include <system_error>

#include "os/thread.hpp"

namespace tenure::store {
namespace {

OpenTier& memory_of(const Job& copy) noexcept {
  return *(copy.from->in_memory() ? copy.from : copy.to)->open;
}

}  // namespace

WorkerPool::Worker::Worker(TierState& owner, JobQueue& served, std::size_t block_size)
    : tier(owner),
      queue(served),
      batch(served.running.emplace_back()),
      batch_limit(&served == &owner.calls    ? 1
                  : &served == &owner.writes ? owner.write_limit
                                             : owner.batch_limit),
      runner(block_size, batch_limit) {
  batch.jobs.reserve(batch_limit);
}

// A thread that is left behind keeps the store and its memory alive, but not the caller's memory.
bool WorkerPool::Worker::may_be_left_behind() const noexcept {
  const auto uses_callers_memory = [](const Job& job) {
    return job.zero_copy && (job.from->is_borrowed || job.to->is_borrowed);
  };
  return has_ended() || (batch.phase == Batch::Phase::in_backend && tier.is_local() &&
                         std::ranges::none_of(batch.jobs, uses_callers_memory));
}

void WorkerPool::start(const std::shared_ptr<void>& store) {
  for (TierState* tier : tiers_.configured()) {
    const auto add = [&](JobQueue& queue, std::size_t count) {
      while (count-- != 0) {
        workers_.emplace_back(*tier, queue, tiers_.options().block_size);
      }
    };
    add(tier->writes, !tier->in_memory() || tiers_.in_memory().size() > 1 ? 1 : 0);
    if (!tier->in_memory()) {
      add(tier->loads, std::max<std::size_t>(tier->traits.readers, 1));
      add(tier->calls, tier->shared ? 4 : 1);  // other lookups go on while one waits for a server
    }
  }
  try {
    for (Worker& worker : workers_) {
      worker.thread = start_thread("tenure-tiers", [this, store, &worker] { work(worker); });
    }
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::operation_failed,
                "the block store cannot start its " + std::to_string(workers_.size()) +
                    " threads: " + error.what() + "; see the limits on processes and addresses");
  }
}

void WorkerPool::stop(Monitor::Lock& lock, bool interrupted) noexcept {
  for (Worker& worker : workers_) {
    if (worker.tier.backend && worker.batch.phase != Batch::Phase::idle) {
      worker.tier.backend->cancel();
    }
    worker.batch.phase = worker.thread.joinable() ? worker.batch.phase : Batch::Phase::ended;
    worker.queue.wake.notify_all();
  }
  const auto all = [&](auto holds) { return std::ranges::all_of(workers_, holds); };
  const Clock::time_point grace = Clock::now() + 2 * interrupt_interval;
  while (!all(&Worker::has_ended) &&
         !(Clock::now() >= grace && (interrupted || all(&Worker::may_be_left_behind)))) {
    std::optional<InterruptScope> no_check;
    if (interrupted) {
      no_check.emplace();
    }
    interrupted |= !succeeds([&] { monitor_.wait(lock, Clock::now() + interrupt_interval); });
  }
  const bool all_ended = all(&Worker::has_ended);
  for (Worker& worker : workers_) {
    if (!worker.has_ended()) {
      worker.thread.detach();
    }
  }
  lock.unlock();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) {
      worker.thread.join();
    }
  }
  if (all_ended) {
    workers_.clear();  // this frees their staging memory and their streams
  }
  lock.lock();
}

void WorkerPool::work(Worker& worker) noexcept {
  std::shared_ptr<TierBackend> closed;  // a tier's last thread closes it, after unlocking
  std::vector<Job>& jobs = worker.batch.jobs;
  Monitor::Lock lock = monitor_.lock();
  while (!is_stopping()) {
    const bool refilled = refill_queue(worker);
    if (!take_batch(worker) && !refilled) {
      worker.queue.wake.wait(lock);
      continue;
    }
    refill_queue(worker);
    monitor_.announce();
    if (jobs.empty()) {
      continue;
    }
    run_batch(worker, lock);
    for (std::size_t i = 0; i < jobs.size() && !is_stopping(); ++i) {
      completions_.finish(jobs[i], worker.runner.outcomes()[i]);
    }
    jobs.clear();
    worker.batch.phase = Batch::Phase::idle;
    monitor_.announce();
  }
  worker.batch.phase = Batch::Phase::ended;
  const auto needs_tier = [&](const Worker& one) {
    return &one.tier == &worker.tier && !one.has_ended();
  };
  if (std::ranges::none_of(workers_, needs_tier)) {
    closed = std::move(worker.tier.backend);
  }
  monitor_.wake_callers();
}

// Returns whether any write left the backlog.
bool WorkerPool::refill_queue(Worker& worker) noexcept {
  TierState& tier = worker.tier;
  if (&worker.queue != &tier.writes || (tier.always_lags() && !tier.writes.is_idle())) {
    return false;
  }
  const bool submitted = router_.submit_deferred(tier);
  checks_.submit(tier);
  return submitted;
}

// A copy into memory may overtake one whose source is still arriving, but an external tier needs
// the order. Returns whether any job left the queue, which its length does not tell, since a
// failure may add an erasure.
bool WorkerPool::take_batch(Worker& worker) noexcept {
  JobQueue& queue = worker.queue;
  std::vector<Job>& jobs = worker.batch.jobs;
  bool took = false;
  for (std::size_t i = 0; i < queue.waiting.size() && jobs.size() < worker.batch_limit;) {
    const Job& next = queue.waiting[i];
    const SlotState source =
        next.pinned ? next.from->table[next.from_slot].state : SlotState::ready;
    if (source == SlotState::arriving && next.to->in_memory()) {
      ++i;
      continue;
    }
    if (source == SlotState::arriving || (!jobs.empty() && next.kind != jobs.front().kind)) {
      break;
    }
    Job job = queue.take(i);
    took = true;
    job.replaces = reclaimer_.has_tombstone(*job.to, job.id);
    // Skip an erasure that a later write has made needless, and a call that nobody waits for.
    if ((job.kind == Job::Kind::erase && job.to->shared && !job.replaces) ||
        job.call.use_count() == 1) {
      continue;
    }
    if (source == SlotState::failed) {
      if (job.dirty) {  // a flush will have to name the cause
        job.to->note_error(job.from->stats.last_error);
      }
      completions_.finish(job, {});
      continue;
    }
    if (job.pinned) {  // its source may have arrived since it was queued
      job.layout = job.from->table.layout(job.from_slot);
    }
    if (job.layout == any_layout && !job.relayed) {
      job.layout = tiers_.layout();
    }
    jobs.push_back(std::move(job));
  }
  return took;
}

void WorkerPool::run_batch(Worker& worker, Monitor::Lock& lock) noexcept {
  std::vector<Job>& jobs = worker.batch.jobs;
  const auto unlocked = [&](Batch::Phase phase, const auto& step) {
    worker.batch.phase = phase;
    lock.unlock();
    step();
    lock.lock();
  };
  const std::size_t block_size = tiers_.options().block_size;
  for (Job& job : jobs) {
    job.zero_copy = suits_zero_copy(job) && memory_of(job).try_lend_to_backend(block_size);
  }
  const Undo take_back([&] {
    for (Job& job : jobs) {
      if (std::exchange(job.zero_copy, false)) {
        memory_of(job).take_back_from_backend(block_size);
      }
    }
  });
  bool needs_backend = false;
  unlocked(Batch::Phase::preparing, [&] { needs_backend = worker.runner.prepare(jobs); });
  if (!needs_backend) {
    return;
  }
  const bool copies = jobs.front().kind == Job::Kind::copy;
  if (copies && &worker.queue == &worker.tier.writes && worker.tier.always_lags()) {
    // The blocks are staged, so their slots need not wait for the server.
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      completions_.finish_at_source(jobs[i], worker.runner.outcomes()[i]);
    }
    monitor_.announce();
  }
  worker.queue.note_backend_turn();
  unlocked(Batch::Phase::in_backend, [&] { worker.runner.call_backend(jobs); });
  worker.queue.note_backend_turn();
  if (copies && &worker.queue == &worker.tier.loads &&
      !std::ranges::all_of(jobs, &Job::zero_copy)) {
    for (Job& load : jobs) {
      load.cancelled = load.cancelled || is_stopping();  // its memory may be the caller's again
    }
    unlocked(Batch::Phase::unstaging, [&] { worker.runner.unstage(jobs); });
  }
}

}  // namespace tenure::store
