// PyTorch's memory history and trace trackers, in its own types. Thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "adapters/shims/torch_cuda_devices.hpp"

namespace tenure::adapters {

static_assert(int{TorchEvent::segment_unmap} == int{TraceEntry::SEGMENT_UNMAP} &&
              int{TorchEvent::oom} == int{TraceEntry::OOM});

inline std::shared_ptr<c10::GatheredContext> to_torch(const TorchContext& context) {
  return std::static_pointer_cast<c10::GatheredContext>(context);
}

class History {
 public:
  static inline thread_local std::vector<std::string> compile_contexts;
  static inline thread_local std::string user_metadata;

  bool is_enabled() const noexcept { return is_enabled_; }

  // A bit of `skipped` is set for each action that is left out.
  void configure(bool enabled, CreateContextFn gather, std::size_t max_entries, RecordContext when,
                 bool clear, unsigned skipped) {
    TORCH_CHECK(when == RecordContext::NEVER || gather != nullptr);
    change([&] {
      is_enabled_ = enabled;
      gather_ = enabled ? gather : nullptr;
      when_ = enabled ? when : RecordContext::NEVER;
      max_entries_ = std::max<std::size_t>(max_entries, 1);
      skipped_ = skipped;
      if (clear || !enabled) {
        traces_.clear();
        annotations_.clear();
      }
    });
  }

  void add_tracker(AllocatorTraceTracker tracker) {
    change([&] {
      auto more = std::make_shared<Trackers>(*trackers_);
      more->push_back(std::move(tracker));
      trackers_ = std::move(more);
    });
  }

  TorchContext gather_context(bool for_free) const {
    const CreateContextFn gather = gather_;
    const RecordContext needed = for_free ? RecordContext::ALL : RecordContext::STATE;
    return gather != nullptr && when_.load() >= needed ? gather() : nullptr;
  }

  TraceEntry make_entry(const TorchEvent& event) const {
    TraceEntry entry(static_cast<TraceEntry::Action>(event.action),
                     static_cast<c10::DeviceIndex>(event.device), event.address, event.size,
                     static_cast<cudaStream_t>(event.stream), event.pool, 0,
                     when_.load() >= RecordContext::ALLOC ? to_torch(event.context) : nullptr,
                     compile_contexts.empty() ? "N/A" : compile_contexts.back());
    entry.time_.t_ = now();
#if TENURE_TORCH_VERSION >= 210
    entry.user_metadata_ = user_metadata;
#endif
    return entry;
  }

  void record(const TraceEntry& entry) {
    std::unique_lock guard(mutex_);
    const std::shared_ptr<const Trackers> trackers = trackers_;
    if (is_enabled_ && (skipped_ >> entry.action_ & 1) == 0) {
      append(traces_[entry.device_], entry);
    }
    guard.unlock();
    for (const AllocatorTraceTracker& tracker : *trackers) {
      tracker(entry);
    }
  }

  void annotate(c10::DeviceIndex device,
                const std::vector<std::pair<std::string, std::string>>& metadata) {
    AnnotationEntry entry(device, 0);
    entry.time_.t_ = now();
    entry.metadata_ = {metadata.begin(), metadata.end()};
    const std::lock_guard guard(mutex_);
    append(annotations_, entry);
  }

  std::vector<TraceEntry> trace(c10::DeviceIndex device) {
    const std::lock_guard guard(mutex_);
    return {traces_[device].begin(), traces_[device].end()};
  }

  std::vector<AnnotationEntry> annotations() {
    const std::lock_guard guard(mutex_);
    return {annotations_.begin(), annotations_.end()};
  }

 private:
  using Trackers = std::vector<AllocatorTraceTracker>;

  // A snapshot has Unix microseconds.
  static time_t now() {
    const auto since = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::microseconds>(since).count();
  }

  template <typename Entry>
  void append(std::deque<Entry>& ring, const Entry& entry) {
    ring.push_back(entry);
    while (ring.size() > max_entries_) {
      ring.pop_front();
    }
  }

  // libtenure calls `record` under its own lock, so it is not called under `mutex_`.
  template <typename Action>
  void change(Action action) {
    const std::lock_guard change_guard(change_mutex_);
    std::unique_lock guard(mutex_);
    action();
    const bool wants_events = is_enabled_ || !trackers_->empty();
    guard.unlock();
    tenure_adapters_torch_cuda_trace(wants_events);
  }

  std::atomic<bool> is_enabled_ = false;
  std::atomic<CreateContextFn> gather_ = nullptr;
  std::atomic<RecordContext> when_ = RecordContext::NEVER;

  std::mutex change_mutex_;
  std::mutex mutex_;
  std::size_t max_entries_ = 1;
  unsigned skipped_ = 0;
  std::map<c10::DeviceIndex, std::deque<TraceEntry>> traces_;
  std::deque<AnnotationEntry> annotations_;
  std::shared_ptr<const Trackers> trackers_ = std::make_shared<Trackers>();
};

}  // namespace tenure::adapters
