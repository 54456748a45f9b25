// Releases that wait for a device's work. The server knows no streams, so it must not hear of them
// before that is done, and the caller does not wait. Thread-safe.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "tenure/stream.hpp"

namespace tenure::server {

class DelayedReleases {
 public:
  DelayedReleases() = default;
  DelayedReleases(const DelayedReleases&) = delete;
  DelayedReleases& operator=(const DelayedReleases&) = delete;

  // Waits for those that are left.
  ~DelayedReleases();

  // Calls `release`, which must not throw, once the fence has passed. The first starts a thread.
  void add(Fence fence, std::function<void()> release);

 private:
  struct Delayed {
    Fence fence;
    std::function<void()> release;
  };

  void run() noexcept;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Delayed> added_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace tenure::server
