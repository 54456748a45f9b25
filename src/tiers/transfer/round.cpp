#include "tiers/transfer/round.hpp"

#include <algorithm>
#include <memory>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/copy.hpp"
#include "tiers/transfer/host_copy.hpp"

namespace tenure::transfer {
namespace {

// A round cut into tasks, which any number of threads take in order. A thread that comes after the
// last was taken touches only this object.
class SharedRound {
 public:
  SharedRound(Round round, Progress& progress) : round_(std::move(round)), progress_(progress) {
    const std::span<const BlockPair> blocks = round_.blocks;
    for (const Round::Step& step : round_.steps) {
      const std::size_t count = divide_up(task_size, step.size);
      for (std::size_t first = 0; first < blocks.size(); first += count) {
        tasks_.push_back({&step, blocks.subspan(first, std::min(count, blocks.size() - first))});
      }
      tasks_.back().ready_layers = step.ready_layers;
      size_ += step.size * blocks.size();
    }
  }

  // How many more threads would each have enough to do to be worth waking.
  std::size_t useful_threads() const noexcept { return std::min(size_ / MiB, tasks_.size() - 1); }

  void work() noexcept {
    for (std::size_t index = next_++; index < tasks_.size(); index = next_++) {
      Task& task = tasks_[index];
      const bool is_skipped = progress_.is_cancelled();
      if (!is_skipped) {
        copy_on_host({round_.to, round_.from, task.step->runs, task.blocks},
                     size_ >= uncached_size);
      }
      finish(task, is_skipped);
    }
  }

  // Whether every task was copied.
  bool wait() noexcept {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return finished_tasks_ == tasks_.size(); });
    return !has_skipped_;
  }

 private:
  // Small enough that threads end together and a cancellation is prompt.
  static constexpr std::size_t task_size = 256 * KiB;

  // A round of this size would only push other things out of a core's cache.
  static constexpr std::size_t uncached_size = MiB;

  struct Task {
    const Round::Step* step = nullptr;
    std::span<const BlockPair> blocks;
    std::size_t ready_layers = 0;
    bool is_finished = false;
  };

  void finish(Task& task, bool was_skipped) noexcept {
    const std::lock_guard lock(mutex_);
    task.is_finished = true;
    has_skipped_ = has_skipped_ || was_skipped;
    for (; finished_tasks_ < tasks_.size() && tasks_[finished_tasks_].is_finished;
         ++finished_tasks_) {
      if (const std::size_t layers = tasks_[finished_tasks_].ready_layers;
          layers != 0 && !has_skipped_) {
        progress_.report_layers(layers, {});
      }
    }
    if (finished_tasks_ == tasks_.size()) {
      finished_.notify_one();
    }
  }

  Round round_;
  Progress& progress_;
  std::vector<Task> tasks_;
  std::size_t size_ = 0;
  std::atomic<std::size_t> next_{0};
  std::mutex mutex_;
  std::condition_variable finished_;
  std::size_t finished_tasks_ = 0;  // the leading ones
  bool has_skipped_ = false;
};

// For a place that is no memory, such as one with no bytes.
bool copy_piece_by_piece(const Round& round, Progress& progress) {
  for (const Round::Step& step : round.steps) {
    round.batch(step).for_each_piece([&](const CopyPiece& piece) {
      if (!progress.is_cancelled()) {
        copy(Region{round.to, piece.to, piece.size}, Region{round.from, piece.from, piece.size});
      }
    });
  }
  synchronize(round.to, {});
  return !progress.is_cancelled();
}

}  // namespace

bool copy_round_on_host(Round round, Progress& progress, ThreadPool& pool) {
  if (!round.to.host_accessible() || !round.from.host_accessible()) {
    return copy_piece_by_piece(round, progress);
  }
  const auto shared = std::make_shared<SharedRound>(std::move(round), progress);
  for (std::size_t i = 0; i < std::min(pool.limit(), shared->useful_threads()); ++i) {
    succeeds([&] { pool.submit([shared] { shared->work(); }); });
  }
  shared->work();
  return shared->wait();
}

bool copy_round_on_device(const Round& round, Progress& progress, Place device,
                          const Fence& after) {
  Device& copier = *device_of(device);
  const Stream stream = copier.create_stream();
  const Undo destroy([&] { copier.destroy_stream(stream); });
  Undo drain([&] {
    if (!succeeds([&] { copier.synchronize(stream); })) {
      wait_out(device);
    }
  });
  after.hold(device, stream);
  Fence copied;
  for (const Round::Step& step : round.steps) {
    if (progress.is_cancelled()) {
      return false;
    }
    copier.copy(round.batch(step), stream);
    copied = copier.record_blocking(stream);
    progress.report_layers(step.ready_layers, copied);
  }
  copied.synchronize();
  drain.dismiss();
  return true;
}

}  // namespace tenure::transfer
