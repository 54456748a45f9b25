// One block size's use of the store's mutex and of the condition on which callers wait, and its
// phase of life.
//
// The mutex protects every part of the store, and bytes move outside it. Whoever changes something
// that a caller or a worker may be waiting for must announce that before unlocking.
#pragma once

#include <mutex>

#include "os/wait.hpp"
#include "tiers/store/common_state.hpp"
#include "tiers/store/write_backlog.hpp"

namespace tenure::store {

class Monitor {
 public:
  using Lock = std::unique_lock<std::mutex>;

  enum class Phase {
    open,
    closing,   // new calls are refused, and the last flush runs
    stopping,  // waiting calls throw, and the workers end
    closed,
  };

  Monitor(CommonState& state, TierStack& tiers, WriteBacklog& backlog)
      : common(state), tiers_(tiers), backlog_(backlog) {}

  bool is_inherited() const noexcept { return common.fork_guard.inherited(); }
  Lock lock() { return Lock(common.mutex); }

  bool reached(Phase phase) const noexcept { return phase_ >= phase; }

  void advance(Phase phase) noexcept {
    phase_ = phase;
    wake_callers();
  }

  // Returns at a change, at the deadline, or early. May throw `Interrupted`.
  void wait(Lock& lock, Clock::time_point deadline = interruptibly::never) {
    ++common.waiters;
    const Undo leave([&] { --common.waiters; });
    interruptibly::wait_once(common.changed, lock, deadline);
  }

  void wake_callers() noexcept {
    if (common.waiters != 0) {
      common.changed.notify_all();
    }
  }

  // Wakes the waiting callers, and a worker for each queue that has something to do.
  void announce() noexcept {
    wake_callers();
    wake_workers();
  }

  void wake_workers() noexcept {
    for (TierState* tier : tiers_.all()) {
      if (!tier->writes.waiting.empty() || !backlog_.deferred(*tier).empty()) {
        tier->writes.wake.notify_one();
      }
      if (!tier->loads.waiting.empty()) {
        tier->loads.wake.notify_one();
      }
    }
  }

  CommonState& common;

 private:
  TierStack& tiers_;
  WriteBacklog& backlog_;
  Phase phase_ = Phase::open;
};

}  // namespace tenure::store
