#include "tiers/transfer/progress.hpp"

#include <algorithm>

#include "base/undo.hpp"
#include "os/wait.hpp"

namespace tenure::transfer {

bool Progress::try_begin_copy() noexcept {
  const std::lock_guard lock(mutex_);
  is_copying_ = !is_cancelled_;
  return is_copying_;
}

void Progress::end_copy() noexcept {
  const std::lock_guard lock(mutex_);
  is_copying_ = false;
  advanced_.notify_all();
}

void Progress::report(std::size_t first, std::span<const BlockStatus> statuses) noexcept {
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    if (statuses_[first + i] == BlockStatus::pending) {
      statuses_[first + i] = statuses[i];
    }
  }
}

void Progress::report_layers(std::size_t end, const Fence& fence) noexcept {
  const std::lock_guard lock(mutex_);
  for (; ready_layers_ < end; ++ready_layers_) {
    layer_fences_[ready_layers_] = fence;
  }
  advanced_.notify_all();
}

void Progress::report_error(std::string_view cause) noexcept {
  const std::lock_guard lock(mutex_);
  if (!is_done_ && error_.empty()) {
    succeeds([&] { error_ = cause; });
  }
}

void Progress::finish(BlockStatus rest) noexcept {
  std::unique_lock lock(mutex_);
  if (is_done_) {
    return;
  }
  std::ranges::replace(statuses_, BlockStatus::pending, rest);
  std::ranges::fill(layer_fences_, Fence());
  end_ = Clock::now();
  is_done_ = true;
  const auto callbacks = std::move(callbacks_);
  lock.unlock();
  finished_.notify_all();
  advanced_.notify_all();
  for (const auto& callback : callbacks) {
    callback();
  }
}

bool Progress::wait(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return interruptibly::wait(
      finished_, lock, [&] { return done(); }, deadline);
}

void Progress::when_done(std::function<void()> callback) {
  std::unique_lock lock(mutex_);
  if (is_done_) {
    lock.unlock();
    callback();
  } else {
    callbacks_.push_back(std::move(callback));
  }
}

void Progress::cancel() noexcept {
  std::unique_lock lock(mutex_);
  is_cancelled_ = true;
  advanced_.wait(lock, [&] { return !is_copying_; });
  lock.unlock();
  finish(BlockStatus::cancelled);
}

Fence Progress::wait_for_layer(std::size_t layer) {
  std::unique_lock lock(mutex_);
  interruptibly::wait(advanced_, lock, [&] { return is_done_ || layer < ready_layers_; });
  return layer_fences_[layer];
}

std::vector<BlockStatus> Progress::statuses() const {
  const std::lock_guard lock(mutex_);
  return statuses_;
}

std::chrono::nanoseconds Progress::elapsed() const {
  const std::lock_guard lock(mutex_);
  return (is_done_ ? end_ : Clock::now()) - start_;
}

std::string Progress::error() const {
  const std::lock_guard lock(mutex_);
  return error_;
}

}  // namespace tenure::transfer
