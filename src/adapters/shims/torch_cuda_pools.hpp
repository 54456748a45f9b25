// The part of PyTorch's allocator interface for private pools and their checkpoints.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <unordered_set>

#include "adapters/shims/torch_cuda_devices.hpp"

namespace tenure::adapters {

// It lets the allocator call the driver during a capture, which another thread may begin at any
// time.
inline SegmentAllocator segments_from(std::shared_ptr<CUDAAllocator> source, DeviceIndex device) {
  return [source = std::move(source), device](std::size_t size) -> std::shared_ptr<void> {
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    void* const segment = source->raw_alloc(size);
    if (segment == nullptr) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    return {segment, [source, device](void* pointer) {
              try {
                const c10::cuda::CUDAGuard guard(device);
                const c10::cuda::CUDAStreamCaptureModeGuard freeing(cudaStreamCaptureModeRelaxed);
                source->raw_delete(pointer);
              } catch (const std::exception& error) {
                TORCH_WARN("a MemPool's allocator could not free a segment: ", error.what());
              }
            }};
  };
}

struct Checkpoint final : AllocatorState {
  PoolId pool;
  std::vector<TorchBlockInfo> blocks;
};

class PoolMethods : public CUDAAllocator {
 public:
  void createOrIncrefPool(DeviceIndex device, PoolId pool, std::shared_ptr<CUDAAllocator> source) {
    call(device, &TorchCudaDevice::retain_pool, pool,
         source ? segments_from(std::move(source), device) : nullptr);
  }

  void createOrIncrefPool(DeviceIndex device, PoolId pool, CUDAAllocator* source) {
    createOrIncrefPool(device, pool, {std::shared_ptr<void>(), source});
  }

  void releasePool(DeviceIndex device, PoolId pool) {
    call_if_open(device, &TorchCudaDevice::release_pool, pool);
  }

  int getPoolUseCount(DeviceIndex device, PoolId pool) {
    return call_if_open(device, &TorchCudaDevice::pool_use_count, pool);
  }

  void setUseOnOOM(DeviceIndex device, PoolId pool) { setUseOnOOM(device, pool, true); }
  void setUseOnOOM(DeviceIndex device, PoolId pool, bool lends) {
    call_if_open(device, &TorchCudaDevice::set_use_on_oom, pool, lends);
  }

  void setNoSplit(DeviceIndex device, PoolId pool) {
    call(device, &TorchCudaDevice::set_no_split, pool);
  }

  void beginAllocateToPool(DeviceIndex device, PoolId pool,
                           std::function<bool(cudaStream_t)> filter) {
    const auto accepts = [filter](void* stream) {
      return filter(static_cast<cudaStream_t>(stream));
    };
    call(device, &TorchCudaDevice::begin_scope, pool, accepts, current_stream(device).handle);
  }

  void endAllocateToPool(DeviceIndex device, PoolId pool) {
    call_if_open(device, &TorchCudaDevice::end_scope, pool);
  }

  bool checkPoolLiveAllocations(DeviceIndex device, PoolId pool,
                                const std::unordered_set<void*>& expected) {
    const std::vector<TorchBlockInfo> live = call(device, &TorchCudaDevice::pool_blocks, pool);
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(), [&](const TorchBlockInfo& block) {
             return expected.contains(block.pointer);
           });
  }

  std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, PoolId pool) {
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->blocks = call(device, &TorchCudaDevice::pool_blocks, pool);
    return checkpoint;
  }

  // Frees every block of the pool, and brings the checkpoint's back at their addresses.
  CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                         std::shared_ptr<AllocatorState> state) {
    const auto checkpoint = std::dynamic_pointer_cast<Checkpoint>(state);
    TORCH_CHECK(checkpoint != nullptr, "that is no checkpoint of Tenure's allocator");
    CheckpointDelta delta;
    for (const TorchBlockInfo& block :
         call(device, &TorchCudaDevice::pool_blocks, checkpoint->pool)) {
      delta.ptrs_freed.push_back(block.pointer);
      delete_block(block.pointer);
    }
    for (const TorchBlockInfo& block : checkpoint->blocks) {
      delta.dataptrs_allocd.push_back(allocate_at(device, block));
    }
    return delta;
  }
};

}  // namespace tenure::adapters
