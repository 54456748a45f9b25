#include "queue.hpp"

#include <algorithm>

#include "call.hpp"

namespace stand_in {
namespace {

// Of two tasks that may both run, the later goes first: that is the order a client least expects.
void prefer(std::shared_ptr<Queue>& best, const std::shared_ptr<Queue>& queue) {
  const Task& task = queue->tasks.front();
  if (!queue->held && !queue->running && (!best || task.serial > best->tasks.front().serial) &&
      task.after.done()) {
    best = queue;
  }
}

void run_first(const std::shared_ptr<Queue>& queue) {
  queue->running = true;
  if (const auto& action = queue->tasks.front().action) {
    action();
  }
  queue->running = false;
  queue->tasks.pop_front();
  ++queue->completed;
  if (queue->tasks.empty()) {
    driver().busy.erase(queue);
  }
  announce_progress();
}

}  // namespace

void Clock::add(const std::shared_ptr<Queue>& queue, uint64_t count) {
  std::erase_if(counts_, [](const auto& entry) { return entry.first->completed >= entry.second; });
  counts_[queue] = std::max(counts_[queue], count);
}

void Clock::merge(const Clock& other) {
  for (const auto& [queue, count] : other.counts_) {
    counts_[queue] = std::max(counts_[queue], count);
  }
  std::erase_if(counts_, [](const auto& entry) { return entry.first->completed >= entry.second; });
}

bool Clock::includes(const std::shared_ptr<Queue>& queue, uint64_t count) const {
  const auto found = counts_.find(queue);
  return found != counts_.end() && found->second >= count;
}

bool Clock::done() const {
  return std::all_of(counts_.begin(), counts_.end(),
                     [](const auto& entry) { return entry.first->completed >= entry.second; });
}

void enqueue(const std::shared_ptr<Queue>& queue, Clock& position, std::function<void()> action) {
  queue->tasks.push_back({next_serial(), position, std::move(action)});
  position.add(queue, queue->submitted());
  driver().busy.insert(queue);
  show_submission();
}

void finish(Clock work) {  // NOLINT(performance-unnecessary-value-param)
  while (!work.done()) {
    std::shared_ptr<Queue> next;
    for (const auto& [queue, count] : work.counts_) {
      if (queue->completed < count) {
        prefer(next, queue);
      }
    }
    if (next) {
      run_first(next);
    } else if (!await_progress(driver().settings.hold_timeout)) {
      refuse(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock", "waited for work that stayed held up");
    }
  }
  show_completion();
}

void run_all() {
  while (true) {
    std::shared_ptr<Queue> next;
    for (const auto& queue : driver().busy) {
      prefer(next, queue);
    }
    if (!next) {
      show_completion();
      return;
    }
    run_first(next);
  }
}

}  // namespace stand_in
