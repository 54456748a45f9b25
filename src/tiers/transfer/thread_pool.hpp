// Threads that take tasks in the order they came. One starts when a task finds all of them busy, up
// to a limit, and they last until `stop`. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tenure::transfer {

class ThreadPool {
 public:
  // `name` is a literal of at most 15 bytes.
  ThreadPool(const char* name, std::size_t limit) : name_(name), limit_(limit) {}
  ~ThreadPool() { stop(); }

  std::size_t limit() const noexcept { return limit_; }

  // The task must not throw. This throws, and drops it, if no thread is there to run it.
  void submit(std::function<void()> task);

  // Waits for every task.
  void stop() noexcept;

 private:
  void work() noexcept;

  const char* name_;
  std::size_t limit_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::thread> threads_;
  std::size_t busy_ = 0;
  bool is_stopping_ = false;
};

}  // namespace tenure::transfer
