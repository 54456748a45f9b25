// Waits that an `InterruptScope` can end. Each may throw `Interrupted`.
//
// The check can run any code of the program's, so the caller holds no lock but the one that it
// passes. Destructors use the standard library's waits, or open a scope with no check.
#pragma once

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "base/undo.hpp"
#include "os/thread.hpp"
#include "tenure/interrupt.hpp"

namespace tenure::interruptibly {

using Clock = std::chrono::steady_clock;

inline constexpr Clock::time_point never = Clock::time_point::max();

// Calls `wait_until` with ever later times, until it says true or the deadline has passed.
template <typename Wait>
bool in_slices(Clock::time_point deadline, Wait wait_until) {
  if (!interruptible()) {
    return wait_until(deadline);
  }
  for (Clock::time_point end = Clock::now();; end = Clock::now() + interrupt_interval) {
    if (wait_until(std::min(end, deadline))) {
      return true;
    }
    if (end >= deadline) {
      return false;
    }
    check_interrupt();
  }
}

// Runs the check without the lock, which is held again afterwards, also if this throws.
template <typename Lock>
void check_unlocked(Lock& lock) {
  if (interruptible()) {
    lock.unlock();
    const Undo relock([&] { lock.lock(); });
    check_interrupt();
  }
}

// As `changed.wait_until(lock, deadline)`, so it may return early: call it in a loop that looks at
// the state. The check comes last, so that no notification is missed while the lock is free.
template <typename Condition, typename Lock>
void wait_once(Condition& changed, Lock& lock, Clock::time_point deadline = never) {
  if (interruptible()) {
    deadline = std::min(deadline, Clock::now() + interrupt_interval);
  }
  if (deadline == never) {
    changed.wait(lock);
  } else {
    changed.wait_until(lock, deadline);
  }
  check_unlocked(lock);
}

// As `changed.wait_until(lock, deadline, done)`.
template <typename Condition, typename Lock, typename Done>
bool wait(Condition& changed, Lock& lock, Done done, Clock::time_point deadline = never) {
  while (!done()) {
    if (Clock::now() >= deadline) {
      return false;
    }
    wait_once(changed, lock, deadline);
  }
  return true;
}

// Whether the future is ready by the deadline.
template <typename Future>
bool wait(const Future& future, Clock::time_point deadline = never) {
  return in_slices(deadline, [&](Clock::time_point end) {
    if (end == never) {
      future.wait();
      return true;
    }
    return future.wait_until(end) == std::future_status::ready;
  });
}

inline void sleep_for(Clock::duration time) {
  in_slices(Clock::now() + time, [](Clock::time_point end) {
    std::this_thread::sleep_until(end);
    return false;
  });
}

// For a call that cannot be cancelled, such as a driver's wait. Under a check it runs on a thread
// of its own, which an interrupt leaves to finish: so it must own all that it uses.
template <typename Call>
void run(Call call) {
  std::future<void> ended;
  std::thread thread;
  const auto start = [&] {
    auto task = std::make_shared<std::packaged_task<void()>>(call);
    ended = task->get_future();
    thread = start_thread("tenure-wait", [task] { (*task)(); });
  };
  if (!interruptible() || !succeeds(start)) {
    call();
    return;
  }
  Undo abandon([&] { thread.detach(); });
  wait(ended);
  abandon.dismiss();
  thread.join();
  ended.get();
}

}  // namespace tenure::interruptibly
