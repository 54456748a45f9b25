#include "server/delayed_releases.hpp"

#include "os/thread.hpp"

namespace tenure::server {

DelayedReleases::~DelayedReleases() {
  if (thread_.joinable()) {
    {
      const std::lock_guard lock(mutex_);
      is_ending_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }
}

void DelayedReleases::add(Fence fence, std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) {
    thread_ = start_thread("tenure-release", [this] { run(); });
  }
  added_.push_back({std::move(fence), std::move(release)});
  changed_.notify_one();
}

// It polls, since a wait for one stream would hold up the releases on the others.
void DelayedReleases::run() noexcept {
  for (std::list<Delayed> waiting;;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return is_ending_ || !added_.empty() || !waiting.empty(); });
      waiting.splice(waiting.end(), added_);
    }
    if (waiting.empty()) {
      return;
    }
    waiting.remove_if([](const Delayed& delayed) {
      bool is_due = true;  // a device that cannot be asked has failed, and runs nothing more
      succeeds([&] { is_due = delayed.fence.passed(); });
      if (is_due) {
        delayed.release();
      }
      return is_due;
    });
    if (!waiting.empty()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

}  // namespace tenure::server
