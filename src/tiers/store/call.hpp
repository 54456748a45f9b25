// One public call of a store: it holds the mutex, and keeps the call's deadline.
//
// A function that takes a `Call` may wait, and no other does. A wait unlocks the mutex, so anything
// may have changed after it. It throws `Interrupted`, or an `Error` if the store is stopping, and a
// signal handler may call the store from inside it. So leave nothing half done across a wait.
#pragma once

#include "tiers/store/stall_detector.hpp"

namespace tenure::store {

class Call {
 public:
  Call(const TierStack& tiers, Monitor& monitor, StallDetector& stalls)
      : tiers_(tiers), monitor_(monitor), stalls_(stalls) {
    monitor.common.require_own_process();
    lock = monitor.lock();
  }

  void require_open() const {
    if (monitor_.reached(Monitor::Phase::closing)) [[unlikely]] {
      throw closed_store_error();
    }
  }

  // Waits until something changes, or for a moment.
  void pause() {
    if (stalls_.detect()) {
      return;
    }
    const Clock::time_point now = Clock::now();
    const Clock::time_point tick = now + interrupt_interval;
    Undo interrupted([&] { monitor_.common.interrupts.any_wait = true; });
    monitor_.wait(lock, deadline_ > now ? std::min(*deadline_, tick) : tick);
    interrupted.dismiss();
    if (monitor_.reached(Monitor::Phase::stopping)) {
      require_open();
    }
  }

  // The same, but returns false at once if the timeout has run out. It runs from the first wait.
  bool wait() {
    if (stalls_.detect()) {
      restart_timeout();
      return true;
    }
    const Clock::time_point now = Clock::now();
    if (!deadline_) {
      deadline_ = now + std::min<Duration>(tiers_.options().timeout, std::chrono::years(100));
    }
    if (now >= *deadline_) {
      return false;
    }
    pause();
    return true;
  }

  // The same, and the timeout starts again whenever a local tier makes progress.
  bool wait_for_transfers() {
    std::uint64_t progress = 0;
    for (const TierState* tier : tiers_.local()) {
      progress += tier->writes.progress() + tier->loads.progress();
    }
    if (std::exchange(progress_, progress) != progress) {
      restart_timeout();
    }
    return wait();
  }

  void restart_timeout() noexcept { deadline_.reset(); }

  Monitor::Lock lock;

  // The external tiers that failed to load this call's block, though they may claim to have it.
  TierSet avoided;

 private:
  const TierStack& tiers_;
  Monitor& monitor_;
  StallDetector& stalls_;
  std::optional<Clock::time_point> deadline_;
  std::uint64_t progress_ = 0;
};

}  // namespace tenure::store
