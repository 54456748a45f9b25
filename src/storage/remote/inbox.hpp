// The notifications that have arrived and were not taken yet. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "os/wait.hpp"
#include "storage/remote/job.hpp"
#include "tenure/transfer_agent.hpp"

namespace tenure::remote {

class Inbox {
 public:
  static constexpr std::size_t capacity = 65'536;
  static constexpr std::size_t longest_message = 64 * KiB;

  bool full() const {
    const std::lock_guard guard(mutex_);
    return waiting_.size() >= capacity;
  }

  void require_room() const {
    if (full()) {
      throw Error(ErrorCode::transport, "too many notifications are waiting there");
    }
  }

  void put(Notification notification) {
    const std::lock_guard guard(mutex_);
    waiting_.push_back(std::move(notification));
    changed_.notify_all();
  }

  // No more will come, so nobody need wait.
  void close() noexcept {
    const std::lock_guard guard(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

  std::optional<Notification> take(Clock::time_point until) {
    std::unique_lock guard(mutex_);
    interruptibly::wait(
        changed_, guard, [&] { return closed_ || !waiting_.empty(); }, until);
    if (waiting_.empty()) {
      return std::nullopt;
    }
    Notification oldest = std::move(waiting_.front());
    waiting_.pop_front();
    return oldest;
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Notification> waiting_;
  bool closed_ = false;
};

}  // namespace tenure::remote
