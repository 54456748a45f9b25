// How far a transfer has come: what its worker reports, and its callers wait for. Thread-safe.
//
// The worker touches the caller's memory only between `try_begin_copy` and `end_copy`, and calls no
// store in between. So `cancel` has only that to wait for, and can end a transfer whose worker is
// stuck in a tier. Once a transfer is done nothing changes, whatever its worker goes on to report.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/stream.hpp"
#include "tenure/tiers/status.hpp"

namespace tenure::transfer {

class Progress {
 public:
  using Clock = std::chrono::steady_clock;

  Progress(std::size_t blocks, std::size_t layers)
      : statuses_(blocks, BlockStatus::pending), layer_fences_(layers) {}

  // For the worker.

  bool is_cancelled() const noexcept { return is_cancelled_; }
  bool try_begin_copy() noexcept;
  void end_copy() noexcept;

  // For the blocks from `first` on. A status of `pending` changes nothing.
  void report(std::size_t first, std::span<const BlockStatus> statuses) noexcept;

  // The layers before `end` are in place once the fence has passed.
  void report_layers(std::size_t end, const Fence& fence) noexcept;

  // Only the first error is kept.
  void report_error(std::string_view cause) noexcept;

  // Gives this status to the blocks that are still pending.
  void finish(BlockStatus rest) noexcept;

  // For the callers. The waits may throw `Interrupted`.

  bool done() const noexcept { return is_done_; }
  bool wait(Clock::time_point deadline = Clock::time_point::max());
  void when_done(std::function<void()> callback);
  void cancel() noexcept;

  // Returns what is left to wait for on the device.
  Fence wait_for_layer(std::size_t layer);

  std::size_t layers() const noexcept { return layer_fences_.size(); }
  std::vector<BlockStatus> statuses() const;
  std::chrono::nanoseconds elapsed() const;
  std::string error() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable finished_;
  std::condition_variable advanced_;  // a layer is in place, a copy has ended, or it is done
  std::atomic<bool> is_done_{false};
  std::atomic<bool> is_cancelled_{false};
  bool is_copying_ = false;
  std::vector<BlockStatus> statuses_;
  std::size_t ready_layers_ = 0;
  std::vector<Fence> layer_fences_;
  std::string error_;
  std::vector<std::function<void()>> callbacks_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point end_;
};

}  // namespace tenure::transfer
