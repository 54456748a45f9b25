// The part of PyTorch's allocator interface for statistics, snapshots and the history.
#pragma once

#include <c10/util/env.h>

#include "adapters/shims/torch_cuda_history.hpp"
#include "adapters/shims/torch_cuda_pools.hpp"

namespace tenure::adapters {

inline c10::CachingAllocator::StatArray to_torch(const TorchStats::StatArray& stats) {
  c10::CachingAllocator::StatArray result;
  for (std::size_t i = 0; i < stats.size(); ++i) {
    result[i].current = stats[i].current;
    result[i].peak = stats[i].peak;
    result[i].allocated = stats[i].allocated;
    result[i].freed = stats[i].freed;
  }
  return result;
}

inline DeviceStats to_torch(const TorchStats& stats) {
  DeviceStats result;
  result.allocation = result.active = to_torch(stats.allocation);
  result.allocated_bytes = result.active_bytes = to_torch(stats.allocated_bytes);
  result.requested_bytes = to_torch(stats.requested_bytes);
  result.reserved_bytes = to_torch(stats.reserved_bytes);
  result.segment = to_torch(stats.segment);
  result.inactive_split = to_torch(stats.inactive_split);
  result.inactive_split_bytes = to_torch(stats.inactive_split_bytes);
#if TENURE_TORCH_VERSION >= 213
  for (const auto& [pool, bytes] : stats.reserved_bytes_by_private_pools) {
    result.reserved_bytes_by_private_pools[pool] = to_torch(bytes);
  }
#endif
  result.num_alloc_retries = stats.num_alloc_retries;
  result.num_ooms = stats.num_ooms;
  result.num_sync_all_streams = stats.num_sync_all_streams;
  result.num_device_alloc = stats.num_device_alloc;
  result.num_device_free = stats.num_device_free;
  result.max_split_size = -1;
  return result;
}

// PyTorch's blocks have no addresses: they tile their segment.
inline SegmentInfo to_torch(const TorchSegmentInfo& segment, c10::DeviceIndex device) {
  SegmentInfo result;
  result.device = device;
  result.address = segment.address;
  result.total_size = segment.size;
  result.stream = static_cast<cudaStream_t>(segment.stream);
  result.is_expandable = segment.is_expandable;
  result.is_large = segment.is_large;
  result.owner_private_pool_id = segment.pool;
#if TENURE_TORCH_VERSION >= 211
  result.registration_counter = segment.serial;
#endif
  Address end = segment.address;
  const auto fill_up_to = [&](Address address) {
    if (end < address) {
      result.blocks.emplace_back().size = address - end;
    }
  };
  for (const TorchBlockInfo& block : segment.blocks) {
    const auto address = reinterpret_cast<Address>(block.pointer);
    fill_up_to(address);
    BlockInfo& added = result.blocks.emplace_back();
    added.size = block.size;
    added.requested_size = block.requested;
    added.allocated = added.active = true;
    added.context_when_allocated = to_torch(block.context);
    result.allocated_size += block.size;
    result.requested_size += block.requested;
    end = address + block.size;
  }
  fill_up_to(segment.address + segment.size);
  result.active_size = result.allocated_size;
  return result;
}

class ReportMethods : public PoolMethods {
 public:
  explicit ReportMethods(CUDAAllocator& native) : native_(native) {}

  DeviceStats getDeviceStats(DeviceIndex device) {
    return to_torch(call_if_open(checked(device), &TorchCudaDevice::stats));
  }

  void resetAccumulatedStats(DeviceIndex device) {
    call_if_open(checked(device), &TorchCudaDevice::reset_totals);
  }

  void resetPeakStats(DeviceIndex device) {
    call_if_open(checked(device), &TorchCudaDevice::reset_peaks);
  }

  SnapshotInfo snapshot(PoolId pool) { return snapshot(pool, true); }
  SnapshotInfo snapshot(PoolId pool, bool with_traces) {
    SnapshotInfo result{};
    if (native_.name() == "native") {
      result.config_metadata = native_.snapshot().config_metadata;
    }
    std::string policy;
    for (DeviceIndex device = 0; device < device_count; ++device) {
      policy = policy.empty() ? call_if_open(device, &TorchCudaDevice::allocator_name) : policy;
      std::vector<TraceEntry> trace;
      const auto copy_history = [&] { trace = with_traces ? history_.trace(device) : trace; };
      for (const TorchSegmentInfo& segment :
           call_if_open(device, &TorchCudaDevice::snapshot, copy_history)) {
        if (pool == default_pool || pool == segment.pool) {
          result.segments.push_back(to_torch(segment, device));
        }
      }
      result.device_traces.push_back(std::move(trace));
    }
    std::string& settings = result.config_metadata.last_allocator_settings;
    settings += (settings.empty() ? "tenure:" : ",tenure:") + policy;  // for `tenure replay`
    if (with_traces) {
      result.external_annotations = history_.annotations();
    }
    return result;
  }

  bool isHistoryEnabled() { return history_.is_enabled(); }

  void recordHistory(bool enabled, CreateContextFn gather, std::size_t max_entries,
                     RecordContext when, bool clear) {
    history_.configure(enabled, gather, max_entries, when, clear, 0);
  }

#if TENURE_TORCH_VERSION >= 211
  void recordHistory(bool enabled, CreateContextFn gather, std::size_t max_entries,
                     RecordContext when, bool clear, const std::vector<std::string>& skip_actions) {
    unsigned skipped = 0;
    for (const std::string& action : skip_actions) {
      skipped |= 1U << parseTraceEntryAction(action);
    }
    history_.configure(enabled, gather, max_entries, when, clear, skipped);
  }
#endif

  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& metadata) {
    if (history_.is_enabled()) {
      history_.annotate(current_device(), metadata);
    }
  }

  void pushCompileContext(std::string& context) {
    History::compile_contexts.push_back(context);
  }
  void popCompileContext() {
    if (!History::compile_contexts.empty()) {
      History::compile_contexts.pop_back();
    }
  }

  bool supportsUserMetadata() {
    return true;
  }
  void setUserMetadata(const std::string& metadata) {
    History::user_metadata = metadata;
  }
  std::string getUserMetadata() {
    return History::user_metadata;
  }

#if TENURE_TORCH_VERSION >= 214
  void annotateMemory(const void* pointer, const std::string& metadata) {
    const auto [device, block] = locate(pointer);
    TORCH_CHECK(block.pointer == pointer, "invalid device pointer: ", pointer);
    TraceEntry entry = history_.make_entry(
        {TorchEvent::alloc, device, reinterpret_cast<Address>(pointer), block.requested,
         block.stream, default_pool, history_.gather_context(false)});
    entry.action_ = TraceEntry::ANNOTATE;
    entry.user_metadata_ = metadata;
    history_.record(entry);
  }
#endif

  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* pointer) {
    const auto found = try_locate(pointer);
    return found ? to_torch(found->second.context) : nullptr;
  }

  // _nccl.py has the reason, and removes the variable if it is set in time.
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) {
    constexpr auto registers_all = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    TORCH_CHECK(c10::utils::check_env(registers_all) != true, "Tenure: ", registers_all,
                " does not go with memory whose pages change; register a MemPool instead");
    history_.add_tracker(std::move(tracker));
  }

 protected:
  CUDAAllocator& native_;  // for its settings, other programs' IPC handles, and uncached tensors
  History history_;
};

}  // namespace tenure::adapters
