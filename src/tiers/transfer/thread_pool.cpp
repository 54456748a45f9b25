#include "tiers/transfer/thread_pool.hpp"

#include <string>
#include <system_error>

#include "os/thread.hpp"
#include "tenure/error.hpp"

namespace tenure::transfer {

void ThreadPool::submit(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  if (is_stopping_) {
    throw Error(ErrorCode::invalid_argument, "the block store is closed");
  }
  if (busy_ + tasks_.size() >= threads_.size() && threads_.size() < limit_) {
    try {
      threads_.reserve(limit_);
      threads_.push_back(start_thread(name_, [this] { work(); }));
    } catch (const std::system_error& error) {
      if (threads_.empty()) {
        throw Error(ErrorCode::operation_failed,
                    std::string("cannot start a thread for a transfer: ") + error.what());
      }
    }
  }
  tasks_.push_back(std::move(task));
  lock.unlock();
  wake_.notify_one();
}

void ThreadPool::stop() noexcept {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  std::vector<std::thread> threads = std::move(threads_);
  lock.unlock();
  wake_.notify_all();
  for (std::thread& thread : threads) {
    thread.join();
  }
}

void ThreadPool::work() noexcept {
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait(lock, [&] { return is_stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) {
      return;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++busy_;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    --busy_;
  }
}

}  // namespace tenure::transfer
