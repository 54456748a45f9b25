// One device's side of PyTorch's memory history: the events, the segments that they change, and the
// call stacks of the live blocks. Everything but `is_on` needs its lock.
//
// The lock is recursive, since PyTorch's is, and its trace trackers may ask for statistics. It is
// taken before the locks of the pool and of the private pools, and after the offloader's.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "adapters/torch_cuda/segment_map.hpp"

namespace tenure::adapters {

class Tracer {
 public:
  Tracer(DeviceAllocator& allocator, const TorchCudaShim& shim) noexcept
      : device_(allocator.device()), shim_(shim), segments_(allocator) {}

  void lock() { mutex_.lock(); }
  void unlock() noexcept { mutex_.unlock(); }

  // Call it without the lock. Null unless PyTorch wants call stacks.
  TorchContext gather_context(bool for_free) const {
    return is_on() ? shim_.gather_context(for_free) : nullptr;
  }

  bool is_on() const noexcept { return is_on_.load(std::memory_order_relaxed); }
  void turn_on(std::span<const TorchBlockInfo> live_blocks);
  void turn_off() noexcept { is_on_ = false; }

  // A block has got its address, or is about to lose it. One in far memory makes no event. The
  // second returns the context that the first was given, which outlasts the tracing.
  void arrived(const TorchBlockInfo& block, bool is_far);
  TorchContext leaving(const TorchBlockInfo& block, bool is_far);
  TorchContext take_context(const void* pointer) noexcept;
  TorchContext context_of(const void* pointer) const;

  void ran_out(std::size_t size, void* stream, std::size_t device_free, TorchContext context);
  void update_segments(const TorchContext& context);

  // The blocks are in address order.
  std::vector<TorchSegmentInfo> snapshot(std::vector<TorchBlockInfo> live_blocks,
                                         const std::function<void()>& copy_history);

 private:
  void record(TorchEvent event) const;
  void update_segments(std::span<const TorchBlockInfo> live_blocks);
  SegmentMap::Listener listener(TorchContext context) const;

  const int device_;
  const TorchCudaShim& shim_;
  std::atomic<bool> is_on_ = false;

  std::recursive_mutex mutex_;
  SegmentMap segments_;
  std::unordered_map<const void*, TorchContext> contexts_;
};

inline Range range_of(const TorchBlockInfo& block) noexcept {
  return {reinterpret_cast<Address>(block.pointer), block.size};
}

}  // namespace tenure::adapters
