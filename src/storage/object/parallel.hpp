// Overlaps requests, each of which spends its time waiting for a server.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "base/undo.hpp"
#include "os/thread.hpp"

namespace tenure::s3 {

// Calls `work` with each index below `count`, on this thread and at most `width - 1` others. After
// one call throws, no more start, and that exception is thrown when the rest have returned.
inline void in_parallel(std::size_t count, std::size_t width,
                        const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next{0};
  std::atomic<bool> failed{false};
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
  std::vector<std::thread> others;
  succeeds([&] {  // with fewer threads it only takes longer
    others.reserve(std::min(count, width));
    while (others.size() + 1 < std::min(count, width)) {
      others.push_back(start_thread("tenure-s3", run));
    }
  });
  run();
  for (std::thread& other : others) {
    other.join();
  }
  if (first) {
    std::rethrow_exception(first);
  }
}

}  // namespace tenure::s3
