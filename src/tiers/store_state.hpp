// The block store behind its handle. One lock guards the books; bytes move outside it.
//
// A transfer is decided in the call that causes it: the block is listed in its new slot at once, as
// arriving, and a background thread brings the bytes. A transfer may read a slot that is itself
// still arriving, and then waits for that earlier transfer. A call that holds a slot waits only for
// transfers, never for another hold to go, so calls cannot wait for each other in a circle.
//
// store_state.cpp opens, closes and reports; store_requests.cpp serves the calls; store_routing.cpp
// decides transfers; store_workers.cpp runs them.
#pragma once

#include <array>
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
  void close() noexcept;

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
  static constexpr std::uint64_t no_ticket = ~std::uint64_t{0};

  // The lock and the deadline of one call. The clock is not read unless it has to wait.
  struct Call {
    explicit Call(StoreState& store);

    // Until something changes. False, without waiting, once the time is up.
    bool wait();

    StoreState& state;
    std::unique_lock<std::mutex> lock;
    std::optional<std::chrono::steady_clock::time_point> deadline;

    // The first shared tier that it may read. Those before it failed to load the call's block, but
    // may go on telling other calls that they have it.
    std::size_t untried = 0;
  };

  struct Worker {
    Worker(TransferQueue& served, std::size_t block_size, std::size_t most);

    TransferQueue& queue;
    std::size_t limit;
    std::vector<BlockMove> batch;  // in progress
    Mover mover;
    std::thread thread;
  };

  enum class Need {
    optional,  // gives up where the slots are held, or belong to the blocks before it
    required,
  };
  enum class Sent { there, no_source, no_room, late };

  void add_level(const Tier& tier);
  void restore(Level& level);
  void require_tier(std::size_t tier) const;
  Level& lender(std::optional<std::size_t> tier);
  bool is_buffer(const Level& level) const noexcept { return level.number == tiers_; }

  template <typename Hold>
  Hold make_hold(Level& level, Slot slot, Stream stream) noexcept;
  Slot claim(Call& call, Level& level, const BlockId& id, const std::optional<Key>& parent,
             bool may_decline);
  Slot hold_if_ready(Call& call, Level& level, const BlockId& id);
  Slot list_draft(Call& call, Draft& draft, const BlockId& id, const std::optional<Key>& parent);
  Slot fetch(Call& call, Level& level, const BlockId& id);
  void drop_hold(Level& level, Slot slot) noexcept;
  [[noreturn]] void refuse_room(const Level& level) const;

  // The first tier that has the block for sure, as far as lookups are concerned.
  Level* holder(const BlockId& id) noexcept;
  Level* sighted_in(const Call& call, const BlockId& id) noexcept;
  Level* source_of(const Call& call, const BlockId& id, const Level& to) noexcept;
  void refresh(const BlockId& id, const std::optional<Key>& parent) noexcept;
  bool forget(const BlockId& id) noexcept;
  void ask_shared(Call& call, Key space, std::span<const Key> keys, std::size_t first);
  Sent send(Call& call, BlockMove transfer, Need need);
  Sent promote(Call& call, const BlockId& id, std::optional<Key> parent, Level& to, Need need);
  void demote(Call& call, const BlockId& id, const std::optional<Key>& parent, const Level& from,
              bool is_new) noexcept;
  void retry_writes(Call& call, Level& level);

  void start_workers();
  void enqueue(TransferQueue& queue, BlockMove transfer);
  void work(Worker& worker) noexcept;
  bool take_batch(Worker& worker) noexcept;
  void finish(const BlockMove& transfer, const Mover::Outcome& outcome) noexcept;
  void collect(Level& level, Slot slot, bool owed) noexcept;
  void note_unwritten(const BlockMove& transfer) noexcept;
  bool is_done(std::uint64_t ticket) const noexcept;

  StoreOptions options_;
  std::size_t tiers_;                           // without the buffer
  std::vector<std::unique_ptr<Level>> levels_;  // the tiers; then a buffer, if none is in memory
  Level* home_ = nullptr;                       // the first in memory
  Level* first_shared_ = nullptr;
  ForkGuard fork_guard_{false};

  // Until it is closed. A forked child never closes it: the threads and files are the parent's.
  std::shared_ptr<StoreState> self_;

  std::mutex flushing_;  // taken first
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t waiters_ = 0;
  std::deque<Worker> workers_;
  std::uint64_t tickets_ = 0;
  std::uint64_t flushes_ = 0;
  std::array<std::size_t, 2>
      demoting_{};  // calls in `demote`, by the parity of `flushes_` at entry
  std::uint64_t keys_asked_ = 0;
  std::uint64_t memory_faults_ = 0;       // transfers that failed through a tier in memory
  const Level* faulty_memory_ = nullptr;  // that of the latest
  bool stopping_ = false;
};

}  // namespace tenure
