// The lock of the allocators' hot paths.
//
// Uncontended, it costs one atomic exchange and one plain store, about half of a mutex. A waiter
// spins briefly and then sleeps, since the holder may be in a driver call. Every lock is taken
// around fork(), so a child never inherits one that is held. Not recursive, and not fair.
#pragma once

#include <atomic>
#include <cstdint>

namespace tenure {

class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

  void lock() noexcept {
    if (!try_lock_eagerly()) [[unlikely]] {
      wait();
    }
  }

  // For a caller that will wait if this fails, and so need not spare the cache line.
  bool try_lock_eagerly() noexcept { return !held_.exchange(true, std::memory_order_acquire); }

  bool try_lock() noexcept {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  }

  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  friend class LockList;

  void wait() noexcept;

  std::atomic<bool> held_{false};
  Lock* previous_ = nullptr;
  Lock* next_ = nullptr;
};

namespace detail {
inline std::atomic<std::uint32_t> fork_depth{0};
}

// The number of forks between the process that loaded the library and this one.
inline std::uint32_t fork_depth() noexcept {
  return detail::fork_depth.load(std::memory_order_relaxed);
}

}  // namespace tenure
