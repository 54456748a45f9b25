// One GPU as PyTorch sees it: its live blocks and their statistics. Thread-safe, and never
// destroyed.
//
// PyTorch frees by pointer alone, so each block's size and stream are kept here, under the address
// that the block has now. An allocation or a free takes this lock once and the pool's once, and
// never both together.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "adapters/device_allocator.hpp"
#include "adapters/torch_cuda/statistics.hpp"
#include "adapters/torch_cuda/tracer.hpp"
#include "base/integer_map.hpp"
#include "os/lock.hpp"

namespace tenure::adapters {

class TorchDevice final : public TorchCudaDevice, public SegmentObserver {
 public:
  TorchDevice(DeviceAllocator& allocator, const TorchCudaShim& shim) noexcept
      : allocator_(allocator), shim_(shim), tracer_(allocator, shim) {}

  bool is_inherited() const noexcept { return allocator_.is_inherited(); }
  void set_tracing(bool on);

  void* allocate(std::size_t size, TorchStream stream);

  // These two return false unless the pointer is a live block of this device.
  bool try_free(void* pointer) noexcept;
  bool try_record_stream(void* pointer, Stream stream);

  // The offloader has moved a live block. Its old address is not yet free.
  void note_moved(void* from, void* to, bool is_far) noexcept;

  void* allocate_at(void* pointer, std::size_t size, void* stream) override;
  std::optional<TorchBlockInfo> find_block(const void* pointer) override;
  Region base_allocation(const void* pointer) override;
  std::size_t largest_free_block() override;
  double memory_fraction() override { return memory_fraction_; }
  void set_memory_fraction(double fraction) override;
  void empty_cache(PoolId pool) override;

  void retain_pool(PoolId pool, SegmentAllocator allocator) override;
  void release_pool(PoolId pool) override { pools().release(pool); }
  int pool_use_count(PoolId pool) override { return pools().use_count(pool); }
  void set_use_on_oom(PoolId pool, bool lends) override { pools().set_lends(pool, lends); }
  void set_no_split(PoolId pool) override { pools().set_no_split(pool); }
  void begin_scope(PoolId pool, StreamFilter filter, void* stream) override;
  void end_scope(PoolId pool) override { pools().end_scope(pool); }
  std::vector<TorchBlockInfo> pool_blocks(PoolId pool) override;

  std::string allocator_name() override { return policy().name(); }
  TorchStats stats() override;
  void reset_peaks() override;
  void reset_totals() override;
  std::vector<TorchSegmentInfo> snapshot(const std::function<void()>& copy_history) override;
  std::pair<std::string, std::ptrdiff_t> share(const void* pointer) override;

  void segments_changed() override;

 private:
  // With its key it takes half a cache line.
  struct LiveBlock {
    std::size_t requested = 0;
    Stream stream;
    std::uint32_t spare_units = 0;  // of the alignment, beyond the rounded size
    bool is_private = false;
    bool is_far = false;
    bool has_context = false;  // in the tracer

    std::size_t size() const noexcept {
      return DeviceAllocator::round_size(requested) + spare_units * DeviceAllocator::alignment;
    }
    TorchBlockInfo info(const void* pointer, TorchContext context = nullptr) const noexcept {
      return {const_cast<void*>(pointer), size(), requested, reinterpret_cast<void*>(stream.handle),
              std::move(context)};
    }
  };

  PrivatePools& pools() noexcept { return allocator_.private_pools(); }
  Allocator& policy() noexcept { return allocator_.allocator()->policy(); }

  [[gnu::noinline]] Allocation retry(std::size_t size, Stream stream, StreamUse use,
                                     const OutOfMemory& error);
  void* make_live(Allocation allocation, std::size_t requested, Stream stream);
  void add(void* pointer, const LiveBlock& block);
  std::optional<LiveBlock> remove(void* pointer) noexcept;
  [[gnu::noinline]] void add_traced(void* pointer, LiveBlock block);
  [[gnu::noinline]] std::optional<LiveBlock> remove_traced(void* pointer) noexcept;
  bool finish_free(void* pointer, const std::optional<LiveBlock>& block) noexcept;
  [[gnu::noinline]] void drop_context(void* pointer) noexcept;
  [[gnu::noinline]] void report_to_profiler(void* pointer, std::int64_t size) noexcept;
  std::optional<LiveBlock> find(const void* pointer);
  std::vector<TorchBlockInfo> blocks_on_gpu();

  // Returns with the lock held.
  std::unique_lock<Lock> sample();

  DeviceAllocator& allocator_;
  const TorchCudaShim& shim_;
  std::atomic<double> memory_fraction_ = 1;

  alignas(64) Lock lock_;
  IntegerMap<LiveBlock> blocks_;
  TorchStatistics statistics_;

  Tracer tracer_;
};

}  // namespace tenure::adapters
