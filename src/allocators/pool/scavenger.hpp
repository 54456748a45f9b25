// Runs a pool's `Decay` in the background, on the real clock and the real pages.
//
// It watches while the pool is active or has free pages to give, and sleeps otherwise. The pool
// then sends its frees down the slow path, which wakes it. The pool's lock is needed unless said.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "allocators/pool/lanes.hpp"
#include "allocators/pool/space.hpp"
#include "os/background.hpp"

namespace tenure::pool {

class Scavenger final : private BackgroundTask::Work {
 public:
  // The pool's lock as the slow paths take it. Unlocking renews the bounds of the fast paths.
  class PoolLock {
   public:
    virtual void lock() noexcept = 0;
    virtual void unlock() noexcept = 0;

   protected:
    ~PoolLock() = default;
  };

  // Without the lock.
  Scavenger(PoolLock& lock, Space& space, Lanes& lanes)
      : lock_(lock), space_(space), lanes_(lanes) {}

  // Before the pool goes, without the lock. No slow path may follow.
  void stop() noexcept { task_.reset(); }

  // At the end of each slow path. False if the next free must take one.
  bool update() noexcept;

 private:
  using Activity = std::pair<std::uint64_t, std::size_t>;  // allocations, and live bytes

  BackgroundTask::Delay run() noexcept override;
  void finish_before_fork() noexcept override;
  BackgroundTask::Delay tick(Decay& decay) noexcept;
  void sleep() noexcept;
  Activity activity() const noexcept;

  PoolLock& lock_;
  Space& space_;
  Lanes& lanes_;
  bool watching_ = false;
  Activity seen_;

  // Only the task's own calls use these, and they need no lock.
  std::chrono::steady_clock::time_point next_tick_;
  std::size_t resident_seen_ = 0;

  std::optional<BackgroundTask> task_{std::in_place, static_cast<Work&>(*this)};
};

}  // namespace tenure::pool
