// The block store behind its handle. One mutex protects the index; bytes move outside it.
//
// A transfer is decided in the call that causes it: the block is listed in its new slot at once, as
// arriving, and a background thread brings the bytes. A transfer may read a slot that is itself
// still arriving, and then waits for that earlier transfer. A call that holds a slot waits only for
// transfers, never for another hold to go, so calls cannot wait for each other in a circle.
//
// A write that cannot be queued at once goes into its tier's backlog. There it pins its source, and
// its caller waits, unless the tier is behind: remote, or stalled. Then nothing waits for it, and
// the write is lost if its source is evicted first. A waiting call leaves nothing half done, since
// a signal's handler may end the wait, or call the store again.
//
// store_state.cpp opens and reports; store_requests.cpp serves the calls; store_routing.cpp decides
// transfers; store_backlog.cpp keeps those that must wait; store_stalls.cpp works round slow tiers;
// store_flush.cpp erases and flushes; store_closing.cpp closes; store_workers.cpp runs transfers;
// store_outcomes.cpp records what came of them.
#pragma once

#include <bitset>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fork_guard.hpp"
#include "tiers/level.hpp"
#include "tiers/mover.hpp"

namespace tenure {

class StoreState {
 public:
  static std::shared_ptr<StoreState> open(const std::vector<Tier>& tiers, StoreOptions options);
  StoreState(const std::vector<Tier>& tiers, StoreOptions options);
  void close();

  // These two write to standard error what no flush has reported.
  void close_and_warn() noexcept;
  void flush_and_warn() noexcept;

  const StoreOptions& options() const noexcept { return options_; }
  const Layout& layout(std::size_t level) const noexcept { return *levels_[level]->layout; }

  bool put(const BlockId& id, const View& bytes, const PutOptions& options);
  Draft draft(const LeaseOptions& options);
  Lease publish(Draft& draft, const BlockId& id, const std::optional<Key>& parent);
  std::size_t lookup(Key space, std::span<const Key> keys);
  Lease lease(const BlockId& id, const LeaseOptions& options);
  std::size_t prefetch(Key space, std::span<const Key> keys, std::optional<std::size_t> tier);
  bool erase(const BlockId& id);
  void flush();
  void release(const SlotHold& hold) noexcept;

  bool holds(const BlockId& id, std::size_t tier);
  std::vector<TierStats> stats();
  void check();

 private:
  using Clock = std::chrono::steady_clock;
  using Duration = std::chrono::milliseconds;

  static constexpr std::size_t most_tiers = 63;
  using TierSet = std::bitset<most_tiers + 1>;

  // The lock and the deadline of one call. The clock is not read unless it has to wait. Its waits
  // throw `Interrupted`, and throw if the store is closed meanwhile.
  struct Call {
    enum class Needs { open_store, nothing };

    explicit Call(StoreState& store, Needs needs = Needs::open_store);

    void require_open() const;

    // Until something changes. False, without waiting, once the time is up.
    bool wait();

    // The same, and the time starts again whenever a local tier makes progress.
    bool wait_for_transfers();

    // Until something changes, or for a moment.
    void pause();

    StoreState& state;
    std::unique_lock<std::mutex> lock;
    std::optional<Clock::time_point> deadline;
    std::uint64_t progress = 0;

    // The outer tiers that failed to load the call's block. They may go on saying that they have
    // it.
    TierSet failed;
  };

  struct Worker {
    enum class Phase { idle, preparing, in_tier, landing, ended };

    Worker(Level& owner, TransferQueue& served, std::size_t block_size);

    Level& level;
    TransferQueue& queue;
    std::size_t limit;
    Phase phase = Phase::idle;
    std::vector<BlockMove> batch;  // in progress; others may change its flags while `in_tier`
    Mover mover;
    std::thread thread;
  };

  enum class Need {
    optional,  // gives up where the slots are held, or belong to the blocks before it
    required,
  };

  enum class Sent {
    there,
    no_source,
    declined,
    held,      // every slot is
    busy,      // the queue is full, or the block to evict is in a transfer
    too_slow,  // its source waits for a remote or stalled tier, and an outer tier cannot
  };

  enum class Work {
    all,
    owed,
    in_reach,  // owed, and not waiting for its block to be loaded
  };

  // What a flush is about to throw for, of one tier's losses.
  struct Told {
    std::size_t lost = 0;
    bool size_limit = false;
  };

  // store_state.cpp
  void add_level(const Tier& tier);
  void start_tiers();
  void require_tier(std::size_t tier) const;
  Level& lender(std::optional<std::size_t> tier);
  bool is_buffer(const Level& level) const noexcept { return level.number == tiers_; }
  [[noreturn]] void refuse_room(const Level& level) const;

  // store_requests.cpp
  template <typename Hold>
  Hold make_hold(Level& level, Slot slot, Stream stream) noexcept;
  Slot claim(Call& call, Level& level, const BlockId& id, const std::optional<Key>& parent,
             bool may_decline);
  Slot hold_if_ready(Call& call, Level& level, const BlockId& id);
  Slot list_draft(Call& call, Draft& draft, const BlockId& id, const std::optional<Key>& parent);
  Slot fetch(Call& call, Level& level, const BlockId& id);
  void drop_hold(Level& level, Slot slot) noexcept;

  // store_routing.cpp. `holder` is the first tier that has the block, as far as lookups are
  // concerned. A sure copy is one that neither failed to load nor waits for a slow tier.
  Level* holder(const BlockId& id) noexcept;
  bool has_sure_copy(const BlockId& id) noexcept;
  void drop_unsure_copies(const BlockId& id) noexcept;
  Level* sighted_in(const BlockId& id, TierSet failed) noexcept;
  Level* source_of(const BlockId& id, const Level& to, TierSet failed) noexcept;
  void refresh(const BlockId& id, const std::optional<Key>& parent) noexcept;
  void ask_shared(Call& call, Key space, std::span<const Key> keys, std::size_t first, Need need);
  std::size_t ask(Call& call, Level& level, std::span<const BlockId> ids, Need need);
  SlotTable::Claim take_slot(Level& level, const BlockId& id, const std::optional<Key>& parent,
                             bool may_decline);
  Sent try_send(BlockMove move, Need need, TierSet failed = {});
  bool await_room(Call& call, Level& level, bool is_busy);
  Sent send(Call& call, const BlockMove& move, Need need);
  Sent promote(Call& call, const BlockId& id, std::optional<Key> parent, Level& to, Need need);

  // store_backlog.cpp
  void demote(const BlockId& id, const std::optional<Key>& parent, const Level& from,
              bool is_new) noexcept;
  void await_demotion(Call& call, const BlockId& id);
  void defer(BlockMove write) noexcept;
  void pin(BlockMove& write) noexcept;
  void unpin(BlockMove& move) noexcept;
  bool feed(Worker& worker) noexcept;
  void note_eviction(const BlockId& id) noexcept;
  void note_unwritten(BlockMove write) noexcept;
  void note_use(const BlockId& id, bool always) noexcept;
  void renew_checks(bool flushed) noexcept;

  // store_stalls.cpp
  bool is_stalled(Level& level, TransferQueue& queue) noexcept;
  bool is_behind(Level& level) noexcept;
  bool find_stalls(Clock::time_point now) noexcept;
  void shed_writes(Level& level) noexcept;
  void mark_loads(Level& level) noexcept;
  void pass_on_slowness() noexcept;
  TierSet stalled_holders(const Call& call, const BlockId& id) noexcept;
  bool go_round(Call& call, const BlockId& id, TierSet stalled);
  bool cancel_a_load(Level& level) noexcept;
  std::uint64_t local_progress() const noexcept;

  template <typename Match>
  bool withdraw(TransferQueue& queue, Match match) noexcept;

  // store_flush.cpp
  bool forget(const BlockId& id) noexcept;
  void retry_erasures(Level& level) noexcept;
  bool is_pending(Level& level, std::uint64_t ticket, Work work) noexcept;
  bool is_silent(Level& level, Duration patience) noexcept;
  void drain(Call& call, Level& level, std::uint64_t ticket, const std::string& what);
  void run_on_tier(Call& call, Level& level, void (OuterTier::*function)());
  void confirm_erasure(Call& call, Level& level, std::uint64_t ticket);
  void flush_tier(Call& call, Level& level, std::uint64_t ticket, Told& told);
  void flush(Call& call);
  Duration patience_with(const Level& level) const noexcept;

  // store_closing.cpp
  void close(Call& call, bool flushes);
  void flush_unless_closed(Call& call);
  void await_close(Call& call);
  void stop(Call& call, bool interrupted) noexcept;

  // store_workers.cpp
  void start_workers();
  std::shared_ptr<TierCall> start_call(Level& level, std::function<void(OuterTier&)> run);
  void work(Worker& worker) noexcept;
  bool take_batch(Worker& worker) noexcept;
  void run_batch(Worker& worker, std::unique_lock<std::mutex>& lock) noexcept;
  void announce() noexcept;

  // store_outcomes.cpp
  void finish(BlockMove& move, const Mover::Outcome& outcome) noexcept;
  void finish_relay(BlockMove& move, const Mover::Outcome& outcome) noexcept;
  void finish_erasure(const BlockMove& move, bool done) noexcept;
  void finish_at_source(BlockMove& move, const Mover::Outcome& outcome) noexcept;
  void finish_at_target(const BlockMove& move, const Mover::Outcome& outcome) noexcept;
  void erase_slot(Level& level, Slot slot, std::uint64_t ticket) noexcept;
  void drop_copy(Level& level, Slot slot, std::uint64_t ticket) noexcept;
  void collect(Level& level, Slot slot, std::uint64_t ticket) noexcept;

  StoreOptions options_;
  std::size_t tiers_;                           // without the buffer
  std::vector<std::unique_ptr<Level>> levels_;  // the tiers; then a buffer, if none is in memory
  Level* home_ = nullptr;                       // the first in memory
  Level* first_shared_ = nullptr;
  LayoutTag layout_ = any_layout;
  ForkGuard fork_guard_{false};

  // Until it is closed. A forked child never closes it: the threads and files are the parent's.
  std::shared_ptr<StoreState> self_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t waiters_ = 0;
  std::deque<Worker> workers_;
  std::uint64_t tickets_ = 0;
  std::uint64_t awaited_ = 0;   // the last ticket that a flush has begun to wait for
  std::uint64_t answered_ = 0;  // the last ticket that a flush has reported on
  std::uint64_t keys_asked_ = 0;
  std::uint64_t memory_faults_ = 0;       // transfers that failed through a tier in memory
  const Level* faulty_memory_ = nullptr;  // that of the latest
  Clock::time_point round_end_{};         // of the checks on shared tiers
  bool hurried_ = false;                  // a wait was interrupted, and nothing has been put since
  bool abandoned_ = false;  // the same, of the flush at exit: nothing waits for those writes again
  bool exiting_ = false;
  bool closing_ = false;
  bool stopping_ = false;
  bool closed_ = false;
  std::thread::id closer_;
  std::optional<std::pair<ErrorCode, std::string>>
      close_error_;  // for those who wait for `closer_`
};

// Fails the queued work that matches, with nothing owed for it. Returns whether there was any.
template <typename Match>
bool StoreState::withdraw(TransferQueue& queue, Match match) noexcept {
  bool any = false;
  for (std::size_t i = 0; i < queue.waiting.size();) {
    if (queue.waiting[i].task != Task::copy || !match(queue.waiting[i])) {
      ++i;
      continue;
    }
    BlockMove move = queue.take(i);
    move.owed = false;
    finish(move, {});
    any = true;
  }
  return any;
}

}  // namespace tenure
