// Periodic work on one thread that all tasks share, and that sleeps while none is awake.
//
// The thread starts with the first `wake` and ends with the last task. It also ends before a fork,
// so that a program without threads forks as one, and starts again with the next `wake`.
// Thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

namespace tenure {

class BackgroundTask {
 public:
  using Delay = std::optional<std::chrono::microseconds>;

  // Its calls never overlap. They may take locks that are held around `wake`.
  class Work {
   public:
    // How soon to run again; nothing to sleep until the next `wake`. It may be run sooner.
    virtual Delay run() noexcept = 0;

    // Does at once what it would have done in time. The task sleeps afterwards.
    virtual void finish_before_fork() noexcept = 0;

   protected:
    ~Work() = default;
  };

  // Neither of these may be called under a lock that any work takes. The second waits for a run.
  explicit BackgroundTask(Work& work);
  ~BackgroundTask();
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;

  void wake() noexcept;

  // False in a forked child, or if it could not be started. A task that is awake must then `wake`
  // again.
  static bool thread_exists() noexcept;

  static bool on_its_thread() noexcept;

 private:
  friend class BackgroundThread;

  Work& work_;
  std::atomic<bool> awake_{false};
  BackgroundTask* next_ = nullptr;
};

}  // namespace tenure
