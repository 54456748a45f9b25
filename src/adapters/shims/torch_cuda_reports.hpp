// Turns libtenure's statistics and segments into PyTorch's.
#pragma once

#include "adapters/shims/torch_cuda_history.hpp"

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

}  // namespace tenure::adapters
