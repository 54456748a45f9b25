// The jobs of a store's worker threads, and the containers in which they wait. Not thread-safe: the
// store's mutex protects all of it.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <memory>
#include <unordered_map>

#include "tenure/storage.hpp"
#include "tiers/block_index.hpp"

namespace tenure::store {

class TierState;

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

// A call of a backend that runs on a worker thread, so that its caller can stop waiting.
struct BackendCall {
  std::function<void(TierBackend&)> run;  // owns all that it uses
  std::exception_ptr error{};             // valid once `done` is set
  bool done = false;
};

struct Job {
  enum class Kind : std::uint8_t {
    copy,
    relay,  // loads a block from a local tier, and then becomes a copy to a shared tier
    erase,
    check,  // asks whether a shared tier still has the block
    call,
  };

  Kind kind = Kind::copy;
  BlockId id{};
  std::optional<Key> parent{};
  TierState* from = nullptr;  // only for a copy or a relay
  Slot from_slot = no_slot;
  TierState* to = nullptr;
  Slot to_slot = no_slot;
  LayoutDigest layout = any_layout;

  bool dirty = false;       // it writes a new block, so a flush waits for it or reports its loss
  bool pinned = false;      // it keeps `from_slot` from being evicted
  bool counted = false;     // it counts against the length limit of its queue
  bool replaces = false;    // a shared tier still has an erased block under this id
  bool overwrites = false;  // `to_slot` held a block that was evicted
  bool cancelled = false;   // it is a load that has lost its target slot
  bool zero_copy = false;   // it is running, and the backend has its slot in memory until it ends

  // A flush waits for the jobs up to some ticket. A job that follows from another keeps its ticket.
  std::uint64_t ticket = 0;
  std::shared_ptr<BackendCall> call{};
  std::shared_ptr<Storage> relayed{};  // the block's bytes, from the relay to the end of the copy
};

struct JobOutcome {
  IoResult result = IoResult::failed;
  TierState* culprit = nullptr;  // the tier that is to blame if the job failed
  std::string error{};
  LayoutDigest layout = any_layout;  // of a block that was loaded
};

// The jobs that one worker is running. Other threads may change their flags under the mutex.
struct Batch {
  enum class Phase { idle, preparing, in_backend, unstaging, ended };

  Phase phase = Phase::idle;
  std::vector<Job> jobs;
};

// One kind of work for one tier: the jobs that wait, those that run, and whether they progress.
class JobQueue {
 public:
  JobQueue(const TierBackend* backend, Activity activity)
      : backend_(backend), activity_(activity) {}

  void push(const Job& job) {
    waiting.push_back(job);
    counted += job.counted ? 1 : 0;
    wake.notify_one();
  }

  Job take(std::size_t index) noexcept {
    Job job = std::move(waiting[index]);
    waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(index));
    counted -= job.counted ? 1 : 0;
    return job;
  }

  // Whether any job matches, waiting or running.
  template <typename Match>
  bool has(const Match& match) const {
    const auto in_batch = [&](const Batch& one) { return std::ranges::any_of(one.jobs, match); };
    return std::ranges::any_of(waiting, match) || std::ranges::any_of(running, in_batch);
  }

  bool is_idle() const noexcept {
    return !has([](const Job&) { return true; });
  }

  template <typename Visit>
  void for_each_running(const Visit& visit) {
    for (Batch& batch : running) {
      std::ranges::for_each(batch.jobs, visit);
    }
  }

  // A worker calls this as it enters the backend, and as it leaves.
  void note_backend_turn() noexcept { ++turns_; }

  // Changes whenever the backend makes progress on these jobs. Only for an external tier.
  std::uint64_t progress() const noexcept { return turns_ + backend_->progress(activity_); }

  // Whether a worker is in the backend, and has been seen to make no progress for that long. Only
  // callers that wait ask this, so a store whose tiers keep up never reads the clock.
  bool is_stuck_for(Duration limit) noexcept {
    if (limit == Duration::max()) {
      return false;
    }
    const Clock::time_point now = Clock::now();
    if (const std::uint64_t count = progress(); std::exchange(seen_progress_, count) != count) {
      seen_at_ = now;
    }
    return std::chrono::duration_cast<Duration>(now - seen_at_) >= limit &&
           std::ranges::count(running, Batch::Phase::in_backend, &Batch::phase) != 0;
  }

  // A queue that was found stuck counts as stalled until its next progress.
  void mark_stalled() noexcept { stalled_at_ = seen_progress_; }
  bool is_stalled() const noexcept { return stalled_at_ && stalled_at_ == progress(); }

  std::deque<Job> waiting;
  std::size_t counted = 0;   // the waiting jobs that have `Job::counted` set
  std::list<Batch> running;  // one for each worker
  std::condition_variable wake;

 private:
  const TierBackend* backend_;
  Activity activity_;
  std::uint64_t turns_ = 0;
  std::uint64_t seen_progress_ = 0;
  Clock::time_point seen_at_{};
  std::optional<std::uint64_t> stalled_at_;
};

// Jobs that are not in a queue yet, the oldest first, with at most one for each block.
class JobList {
 public:
  using Iterator = std::list<Job>::iterator;

  bool empty() const noexcept { return jobs_.empty(); }
  std::size_t size() const noexcept { return jobs_.size(); }
  Iterator begin() noexcept { return jobs_.begin(); }
  Iterator end() noexcept { return jobs_.end(); }

  Job* find(const BlockId& id) noexcept {
    const auto found = empty() ? index_.end() : index_.find(id);
    return found != index_.end() ? &*found->second : nullptr;
  }

  // If the block has a job already, that one keeps its place, and becomes dirty if this one is.
  Job& add(const Job& job) {
    if (Job* const found = find(job.id)) {
      found->dirty = found->dirty || job.dirty;
      return *found;
    }
    std::list<Job> entry{job};
    index_.emplace(job.id, entry.begin());
    jobs_.splice(end(), entry);
    return jobs_.back();
  }

  void erase(BlockId id) noexcept {
    if (const auto entry = index_.extract(id)) {
      jobs_.erase(entry.mapped());
    }
  }

  // The ids of its jobs in the namespace.
  std::vector<BlockId> ids_in(Key space) const {
    std::vector<BlockId> ids;
    for (const Job& job : jobs_) {
      if (job.id.space == space) {
        ids.push_back(job.id);
      }
    }
    return ids;
  }

 private:
  std::list<Job> jobs_;
  std::unordered_map<BlockId, Iterator, BlockHash> index_;
};

}  // namespace tenure::store
