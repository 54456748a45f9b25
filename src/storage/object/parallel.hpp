// Overlaps requests, each of which spends its time waiting for a server or a disk.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/undo.hpp"
#include "os/thread.hpp"
#include "os/wait.hpp"

namespace tenure::s3 {

// Calls `work` with each index below `count`, on this thread and at most `width - 1` others. After
// one call throws, no more start, and that exception is thrown when the rest have returned. An
// interrupt of this thread interrupts the others too.
inline void in_parallel(std::size_t count, std::size_t width,
                        const std::function<void(std::size_t)>& work,
                        const char* thread_name = "tenure-s3") {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> failed{false};
  std::atomic<bool> interrupted{false};
  std::exception_ptr first;
  const auto run = [&]() noexcept {
    try {
      for (std::size_t index = next++; index < count && !failed; index = next++) {
        work(index);
      }
    } catch (...) {
      if (!failed.exchange(true)) {
        first = std::current_exception();
      }
    }
  };
  std::mutex mutex;
  std::condition_variable changed;
  std::size_t ended = 0;
  const auto help = [&, follows = interruptible()] {
    const InterruptScope scope(follows ? [&interrupted] { return interrupted.load(); }
                                       : std::function<bool()>());
    run();
    const std::lock_guard guard(mutex);
    ++ended;
    changed.notify_one();
  };
  std::vector<std::thread> others;
  {
    const Undo join([&] {
      interrupted = true;
      for (std::thread& other : others) {
        other.join();
      }
    });
    succeeds([&] {  // with fewer threads it only takes longer
      others.reserve(std::min(count, width));
      while (others.size() + 1 < std::min(count, width)) {
        others.push_back(start_thread(thread_name, help));
      }
    });
    run();
    std::unique_lock lock(mutex);
    interruptibly::wait(changed, lock, [&] { return ended == others.size(); });
  }
  if (first) {
    std::rethrow_exception(first);
  }
}

}  // namespace tenure::s3
