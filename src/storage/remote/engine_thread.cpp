#include "storage/remote/engine_thread.hpp"

#include <sys/eventfd.h>

#include <cerrno>

#include "base/undo.hpp"
#include "os/lock.hpp"
#include "os/thread.hpp"

namespace tenure::remote {
namespace {

constexpr std::chrono::microseconds polling_time{100};

// UCX has one thread of its own for all engines of a process. A child that is forked while it runs
// believes that it has that thread too, and would leave its events to the parent's.
class EngineCount {
 public:
  EngineCount() {
    if (running != 0 && depth != fork_depth()) {
      throw Error(ErrorCode::not_accessible,
                  "cannot start an agent in a process that was forked while another was open: fork "
                  "first, or start the process afresh, as multiprocessing's spawn does");
    }
    depth = fork_depth();
    ++running;
  }

  EngineCount(const EngineCount&) = delete;
  EngineCount& operator=(const EngineCount&) = delete;
  ~EngineCount() { --running; }

 private:
  static inline std::atomic<std::size_t> running{0};
  static inline std::atomic<std::uint32_t> depth{0};
};

}  // namespace

EngineThread::EngineThread(const std::function<std::unique_ptr<Engine>()>& make)
    : bell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!bell_) {
    throw system_error(ErrorCode::transport, "cannot start a transfer agent", errno);
  }
  const auto started = std::make_shared<Promise>();
  const std::shared_future<Outcome> outcome = started->future();
  thread_ = start_thread("tenure-agent", [this, &make, started] {
    std::optional<EngineCount> counted;
    std::unique_ptr<Engine> engine;
    Outcome failure = attempt([&] {
      counted.emplace();
      engine = make();
    });
    started->keep(std::move(failure));
    if (engine) {
      run(*engine);
    }
  });
  if (outcome.get()) {
    thread_.join();
    throw_if_failed(outcome.get());
  }
}

void EngineThread::post(Task task) {
  std::unique_lock guard(mutex_);
  if (stopping_) {
    throw Error(ErrorCode::transport, "the transfer agent is closed");
  }
  tasks_.push_back(std::move(task));
  if (std::exchange(asleep_, false)) {
    guard.unlock();
    wake();
  }
}

void EngineThread::call(const Task& task) {
  auto promise = std::make_shared<Promise>();
  const std::shared_future<Outcome> outcome = promise->future();
  post([&task, kept = std::move(promise)](Engine& engine) {
    kept->keep(attempt([&] { task(engine); }));
  });
  throw_if_failed(outcome.get());
}

void EngineThread::stop() noexcept {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  wake();
  const std::lock_guard guard(joining_);
  if (thread_.joinable()) {
    thread_.join();
  }
}

void EngineThread::wake() const noexcept {
  ::eventfd_write(bell_.descriptor(), 1);
}

void EngineThread::run(Engine& engine) noexcept {
  Clock::time_point last_work = Clock::now();
  while (!stopping_) {
    const bool went_well = succeeds([&] {
      const bool had_tasks = run_tasks(engine);
      if (engine.step() || had_tasks) {
        last_work = Clock::now();
      } else if (Clock::now() - last_work < polling_time) {
        std::this_thread::yield();
      } else {
        sleep(engine);
      }
    });
    if (!went_well) {
      engine.reset();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  std::vector<Task> dropped;
  const std::lock_guard guard(mutex_);
  dropped.swap(tasks_);
}

bool EngineThread::run_tasks(Engine& engine) {
  std::vector<Task> tasks;
  {
    const std::lock_guard guard(mutex_);
    tasks.swap(tasks_);
    asleep_ = false;
  }
  for (const Task& task : tasks) {
    task(engine);
  }
  return !tasks.empty();
}

void EngineThread::sleep(Engine& engine) {
  Watch watch{.descriptors = {{bell_.descriptor(), POLLIN, 0}}};
  engine.prepare_to_sleep(watch);
  {
    const std::lock_guard guard(mutex_);
    if (!tasks_.empty()) {
      return;
    }
    asleep_ = true;
  }
  const std::chrono::nanoseconds wait = std::max(watch.until - Clock::now(), Clock::duration(0));
  const timespec limit{wait.count() / std::nano::den, wait.count() % std::nano::den};
  ::ppoll(watch.descriptors.data(), watch.descriptors.size(), &limit, nullptr);
  if (eventfd_t rings = 0; watch.descriptors.front().revents != 0) {
    ::eventfd_read(bell_.descriptor(), &rings);
  }
}

}  // namespace tenure::remote
