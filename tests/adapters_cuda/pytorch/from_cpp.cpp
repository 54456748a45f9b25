// What PyTorch's own C++ code, and extensions, ask of the allocator. test_from_cpp.py loads it.
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace allocator = c10::cuda::CUDACachingAllocator;

extern "C" {

// As cuDNN's benchmark does.
std::size_t largest_workspace() {
  std::size_t largest = 0;
  allocator::cacheInfo(0, &largest);
  return largest;
}

std::int64_t allocated_bytes() {
  return c10::getDeviceAllocator(c10::kCUDA)->getDeviceStats(0).allocated_bytes[0].current;
}

void* base_allocation(void* pointer, std::size_t* size) {
  return allocator::getBaseAllocation(pointer, size);
}

// As Thrust's scratch space is, which needs a block to be its own context.
void allocate_raw(std::size_t size) {
  allocator::get()->raw_deallocate(allocator::get()->raw_allocate(size));
}

// As NCCL's registration of a pool does. The tracker also calls back into the allocator.
void track_segments(void (*seen)(bool added, std::size_t address, std::size_t size,
                                 unsigned long long pool, std::int64_t reserved)) {
  using allocator::TraceEntry;
  allocator::attachAllocatorTraceTracker([seen](const TraceEntry& entry) {
    if (entry.action_ == TraceEntry::SEGMENT_ALLOC || entry.action_ == TraceEntry::SEGMENT_FREE) {
      seen(entry.action_ == TraceEntry::SEGMENT_ALLOC, entry.addr_, entry.size_,
           entry.mempool_.second, allocator::getDeviceStats(0).reserved_bytes[0].current);
    }
  });
}
}
