#include "os/lock.hpp"

#include <pthread.h>

#include <chrono>
#include <mutex>
#include <thread>

namespace tenure {
namespace {

constexpr int spin_rounds = 12;
constexpr std::chrono::microseconds nap{50};

void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Backing off lets the holder run several operations while the structure is in its own cache.
bool spin_for(Lock& lock) noexcept {
  for (int round = 0; round < spin_rounds; ++round) {
    if (lock.try_lock()) {
      return true;
    }
    for (int i = 0; i < 4 << (round / 2); ++i) {
      relax();
    }
  }
  return false;
}

}  // namespace

// Every living lock, for the fork handlers. Its members need no destructor, so static objects may
// use it at exit.
class LockList {
 public:
  static void add(Lock& lock) {
    const std::lock_guard guard(mutex_);
    lock.next_ = first_;
    if (first_ != nullptr) {
      first_->previous_ = &lock;
    }
    first_ = &lock;
  }

  static void remove(Lock& lock) {
    const std::lock_guard guard(mutex_);
    (lock.previous_ != nullptr ? lock.previous_->next_ : first_) = lock.next_;
    if (lock.next_ != nullptr) {
      lock.next_->previous_ = lock.previous_;
    }
  }

  // Locks nest in an order that is not known here, so this takes all of them or starts again.
  static void before_fork() {
    for (;;) {
      mutex_.lock();
      Lock* busy = first_;
      while (busy != nullptr && spin_for(*busy)) {
        busy = busy->next_;
      }
      if (busy == nullptr) {
        return;
      }
      release_until(busy);
      std::this_thread::sleep_for(nap);
    }
  }

  static void in_parent() { release_until(nullptr); }

  static void in_child() {
    detail::fork_depth.fetch_add(1, std::memory_order_relaxed);
    release_until(nullptr);
  }

 private:
  static void release_until(const Lock* end) {
    for (Lock* lock = first_; lock != end; lock = lock->next_) {
      lock->unlock();
    }
    mutex_.unlock();
  }

  static inline std::mutex mutex_;
  static inline Lock* first_ = nullptr;
};

// Before the library's other handlers, so that those find the locks free.
[[gnu::constructor(101)]] static void register_fork_handlers() {
  pthread_atfork(LockList::before_fork, LockList::in_parent, LockList::in_child);
}

Lock::Lock() {
  LockList::add(*this);
}

Lock::~Lock() {
  LockList::remove(*this);
}

void Lock::wait() noexcept {
  while (!spin_for(*this)) {
    std::this_thread::sleep_for(nap);
  }
}

}  // namespace tenure
