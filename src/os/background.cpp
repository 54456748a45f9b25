#include "os/background.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <utility>

#include "os/lock.hpp"
#include "os/thread.hpp"

namespace tenure {

// It has `Lock`s and a bare futex because, unlike a condition variable, those survive a fork.
class BackgroundThread {
 public:
  // Never destroyed, since static objects have tasks.
  static BackgroundThread& instance() {
    static auto* const one = new BackgroundThread;
    return *one;
  }

  void add(BackgroundTask& task) noexcept {
    const std::lock_guard guard(tasks_lock_);
    task.next_ = std::exchange(first_, &task);
  }

  void remove(const BackgroundTask& task) noexcept {
    std::unique_lock guard(tasks_lock_);
    BackgroundTask** link = &first_;
    while (*link != &task) {
      link = &(*link)->next_;
    }
    *link = task.next_;
    if (first_ == nullptr) {
      guard.unlock();
      stop();
      resume();
    }
  }

  void wake() noexcept {
    {
      const std::lock_guard guard(thread_lock_);
      const auto now = std::chrono::steady_clock::now();
      if (!thread_.joinable() && stops_ == 0 && now >= next_try_) {
        exists = succeeds([&] {
          thread_ = start_thread("tenure-decay", [this, own = generation_.load()] { loop(own); });
        });
        next_try_ = now + std::chrono::seconds(exists ? 0 : 1);
      }
    }
    signal();
  }

  static inline std::atomic<bool> exists{false};
  static inline thread_local bool is_current = false;

 private:
  // The handlers of the locks were registered earlier, so they run inside these.
  BackgroundThread() {
    ::pthread_atfork([] { instance().before_fork(); }, [] { instance().resume(); },
                     [] { instance().stops_ = 0; });
  }

  void before_fork() noexcept {
    stop();
    const std::lock_guard guard(tasks_lock_);
    for (BackgroundTask* task = first_; task != nullptr; task = task->next_) {
      if (task->awake_.exchange(false)) {
        task->work_.finish_before_fork();
      }
    }
  }

  // No thread starts until `resume`.
  void stop() noexcept {
    std::unique_lock guard(thread_lock_);
    ++stops_;
    ++generation_;
    exists = false;
    std::thread ending = std::move(thread_);
    guard.unlock();
    if (ending.joinable()) {
      signal();
      ending.join();
    }
  }

  void resume() noexcept {
    {
      const std::lock_guard guard(thread_lock_);
      --stops_;
    }
    const std::lock_guard guard(tasks_lock_);
    for (const BackgroundTask* task = first_; task != nullptr; task = task->next_) {
      if (task->awake_) {
        wake();
      }
    }
  }

  void loop(std::uint64_t generation) noexcept {
    is_current = true;
    for (std::uint32_t seen = signals_; generation_ == generation; seen = signals_) {
      const BackgroundTask::Delay delay = run_tasks();
      const std::int64_t micros = delay ? delay->count() : 0;
      const timespec timeout{.tv_sec = micros / 1'000'000, .tv_nsec = micros % 1'000'000 * 1000};
      ::syscall(SYS_futex, &signals_, FUTEX_WAIT_PRIVATE, seen, delay ? &timeout : nullptr);
    }
  }

  BackgroundTask::Delay run_tasks() noexcept {
    const std::lock_guard guard(tasks_lock_);
    BackgroundTask::Delay soonest;
    for (BackgroundTask* task = first_; task != nullptr; task = task->next_) {
      if (const auto delay = task->awake_.exchange(false) ? task->work_.run() : std::nullopt) {
        task->awake_ = true;
        soonest = std::min(*delay, soonest.value_or(*delay));
      }
    }
    return soonest;
  }

  void signal() noexcept {
    ++signals_;
    ::syscall(SYS_futex, &signals_, FUTEX_WAKE_PRIVATE, INT32_MAX);
  }

  Lock tasks_lock_;  // held while they run
  BackgroundTask* first_ = nullptr;

  Lock thread_lock_;  // taken last of all
  std::thread thread_;
  int stops_ = 0;
  std::chrono::steady_clock::time_point next_try_;  // to start one
  std::atomic<std::uint64_t> generation_{0};        // a thread ends when this has changed
  std::atomic<std::uint32_t> signals_{0};
};

// Made as the library loads, so that no fork finds it half made.
[[maybe_unused]] static const bool background_ready =
    succeeds([] { BackgroundThread::instance(); });

BackgroundTask::BackgroundTask(Work& work) : work_(work) {
  BackgroundThread::instance().add(*this);
}

BackgroundTask::~BackgroundTask() {
  BackgroundThread::instance().remove(*this);
}

bool BackgroundTask::thread_exists() noexcept {
  return BackgroundThread::exists;
}

bool BackgroundTask::on_its_thread() noexcept {
  return BackgroundThread::is_current;
}

void BackgroundTask::wake() noexcept {
  awake_ = true;
  BackgroundThread::instance().wake();
}

}  // namespace tenure
