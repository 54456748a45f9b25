// Gives the recorder the Python line of each allocation. Thread-safe.
//
// PyTorch allocates with the GIL released, perhaps under a lock that the GIL's holder is waiting
// for, so taking the GIL there could deadlock. A thread of ours takes it instead and reads the
// frames of the one that allocates, which waits only so long and then goes on without a line.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "export.hpp"
#include "frames.hpp"

namespace tenure::adapters {
namespace {

constexpr std::chrono::milliseconds patience{500};

class FrameReader {
 public:
  std::string ask(PyThreadState* thread) {
    Request request{thread};
    std::unique_lock guard(mutex_);
    if (stopped_ || overdue_) {
      return "";
    }
    if (!started_) {
      start();
    }
    waiting_.push_back(&request);
    asked_.notify_one();
    const auto answered = [&] { return request.answered; };
    if (!answered_.wait_for(guard, patience, answered) && std::erase(waiting_, &request) != 0) {
      overdue_ = true;
      return "";
    }
    answered_.wait(guard, answered);  // the reader has the GIL, and waits for nothing more
    return std::move(request.line);
  }

  // The interpreter must not shut down while the reader is taking the GIL.
  void stop() {
    std::unique_lock guard(mutex_);
    stopped_ = true;
    answered_.wait_for(guard, patience, [&] { return !busy_ && waiting_.empty(); });
  }

 private:
  struct Request {
    PyThreadState* thread;
    std::string line{};
    bool answered = false;
  };

  // The program's signals are not for this thread.
  void start() {
    std::thread([this] {
      sigset_t all;
      ::sigfillset(&all);
      ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
      for (;;) {
        serve();
      }
    }).detach();
    started_ = true;
  }

  void serve() {
    std::unique_lock guard(mutex_);
    asked_.wait(guard, [&] { return !waiting_.empty(); });
    busy_ = true;
    guard.unlock();
    const int taken = take_gil();
    guard.lock();
    const std::vector<Request*> requests = std::exchange(waiting_, {});
    guard.unlock();
    for (Request* request : requests) {
      request->line = user_line(request->thread);
    }
    release_gil(taken);
    guard.lock();
    for (Request* request : requests) {
      request->answered = true;
    }
    busy_ = overdue_ = false;
    guard.unlock();
    answered_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable asked_;
  std::condition_variable answered_;
  std::vector<Request*> waiting_;
  bool started_ = false;
  bool stopped_ = false;
  bool busy_ = false;
  bool overdue_ = false;  // one thread gave up, so others need not wait until the GIL comes
};

FrameReader* reader = nullptr;  // never destroyed; a forked child gets a new one

}  // namespace

// `runtime` is the folders of Python itself, ended by null.
TENURE_ADAPTERS_API bool tenure_adapters_start_sites(const char* const* runtime) {
  std::vector<std::string> folders;
  for (; *runtime != nullptr; ++runtime) {
    folders.emplace_back(*runtime);
  }
  reader = new FrameReader;
  ::pthread_atfork(nullptr, nullptr, [] { reader = new FrameReader; });
  return connect_to_python(std::move(folders));
}

TENURE_ADAPTERS_API const char* tenure_adapters_site(void* /*context*/) {
  // Plain characters, since a thread may allocate after its destructors have run.
  thread_local char text[1024];
  PyThreadState* const own = own_python_thread();
  if (own == nullptr) {
    return nullptr;
  }
  const std::string line = holds_gil(own) ? user_line(own) : reader->ask(own);
  const std::size_t excess = line.size() - std::min(line.size(), sizeof text - 1);
  text[line.copy(text, sizeof text - 1, excess)] = '\0';
  return line.empty() ? nullptr : text;
}

// Call it without the GIL.
TENURE_ADAPTERS_API void tenure_adapters_stop_sites() {
  reader->stop();
}

}  // namespace tenure::adapters
