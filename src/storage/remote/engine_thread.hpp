// The thread that owns an engine. Others reach the engine only by giving it tasks. Thread-safe.
//
// It polls for a moment after any work, since an answer is then likely, and otherwise sleeps. It
// runs no code of the program's and drops no view, so any other thread may wait for it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "os/file.hpp"
#include "storage/remote/engine.hpp"

namespace tenure::remote {

class EngineThread {
 public:
  using Task = std::function<void(Engine&)>;

  // Throws what `make` does.
  explicit EngineThread(const std::function<std::unique_ptr<Engine>()>& make);
  EngineThread(const EngineThread&) = delete;
  EngineThread& operator=(const EngineThread&) = delete;
  ~EngineThread() { stop(); }

  // Both throw `transport` once it is stopping. `call` waits, and throws what the task does.
  void post(Task task);
  void call(const Task& task);

  // The engine is gone when this returns.
  void stop() noexcept;
  bool stopping() const noexcept { return stopping_; }

 private:
  void run(Engine& engine) noexcept;
  bool run_tasks(Engine& engine);
  void sleep(Engine& engine);
  void wake() const noexcept;

  File bell_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool asleep_ = false;
  std::atomic<bool> stopping_{false};
  std::mutex joining_;
  std::thread thread_;
};

}  // namespace tenure::remote
