// The part of `TorchDevice` that allocates and frees.
#include "adapters/torch_cuda/torch_device.hpp"

#include <mutex>
#include <utility>

#include "adapters/tensors/movable_tensors.hpp"
#include "base/undo.hpp"
#include "storage/cuda/gpu.hpp"

namespace tenure::adapters {

[[gnu::flatten]] void* TorchDevice::allocate(std::size_t size, TorchStream torch_stream) {
  const Stream stream = Stream::from_pointer(torch_stream.handle);
  const StreamUse use = torch_stream.is_permanent ? StreamUse::permanent : StreamUse::external;
  Allocation allocation;
  try {
    allocation = allocator_.allocate(size, stream, use, true);
  } catch (const OutOfMemory& error) {
    allocation = retry(size, stream, use, error);
  }
  return make_live(allocation, size, stream);
}

// PyTorch's callbacks free the tensors that other processes were sent, and are done with.
Allocation TorchDevice::retry(std::size_t size, Stream stream, StreamUse use,
                              const OutOfMemory& error) {
  {
    const std::lock_guard guard(lock_);
    ++statistics_.events.retries;
    ++statistics_.events.device_waits;
  }
  try {
    if (!shim_.free_memory()) {
      throw error;
    }
    return allocator_.allocate(size, stream, use, true);
  } catch (const OutOfMemory&) {
    const std::size_t rounded = DeviceAllocator::round_size(size);
    {
      const std::lock_guard guard(lock_);
      ++statistics_.events.out_of_memory;
    }
    succeeds([&] {
      TorchContext context = tracer_.gather_context(false);
      const std::size_t device_free = cuda::Gpu::at(allocator_.device()).free_memory();
      const std::lock_guard guard(tracer_);
      tracer_.ran_out(rounded, reinterpret_cast<void*>(stream.handle), device_free,
                      std::move(context));
    });
    if (shim_.is_profiling()) {
      report_to_profiler(nullptr, static_cast<std::int64_t>(rounded));
    }
    throw;
  }
}

void* TorchDevice::allocate_at(void* pointer, std::size_t size, void* raw_stream) {
  const Stream stream = Stream::from_pointer(raw_stream);
  const Range range = pools().allocate_at(
      {reinterpret_cast<Address>(pointer), DeviceAllocator::round_size(size)}, stream);
  return make_live({pointer, range.size, true}, size, stream);
}

void* TorchDevice::make_live(Allocation allocation, std::size_t requested, Stream stream) {
  void* const pointer = allocation.pointer;
  const std::size_t spare = allocation.size - DeviceAllocator::round_size(requested);
  LiveBlock block{requested, stream, static_cast<std::uint32_t>(spare / DeviceAllocator::alignment),
                  allocation.is_private};
  if (const MovableTensors* const tensors = allocator_.movable_tensors()) [[unlikely]] {
    block.is_far = tensors->scheduler().find(reinterpret_cast<Address>(pointer)).is_far;
  }
  Undo undo([&] { allocator_.free(pointer, stream, block.is_private); });
  tracer_.is_on() ? add_traced(pointer, block) : add(pointer, block);
  undo.dismiss();
  if (shim_.is_profiling() && !block.is_far) [[unlikely]] {
    report_to_profiler(pointer, static_cast<std::int64_t>(allocation.size));
  }
  return pointer;
}

void TorchDevice::add(void* pointer, const LiveBlock& block) {
  const std::lock_guard guard(lock_);
  blocks_.insert(reinterpret_cast<Address>(pointer), block);
  statistics_.add_block(block.requested);
  statistics_.allocated().add(block.is_far ? 0 : block.size(),
                              PrivatePool::is_large(block.requested));
}

std::optional<TorchDevice::LiveBlock> TorchDevice::remove(void* pointer) noexcept {
  const std::lock_guard guard(lock_);
  const std::optional<LiveBlock> block = blocks_.remove(reinterpret_cast<Address>(pointer));
  if (block) [[likely]] {
    statistics_.remove_block(block->requested);
    statistics_.allocated().subtract(block->is_far ? 0 : block->size(),
                                     PrivatePool::is_large(block->requested));
  }
  return block;
}

// A tracker may throw, as NCCL's does if it cannot register a segment.
void TorchDevice::add_traced(void* pointer, LiveBlock block) {
  TorchContext context = tracer_.gather_context(false);
  block.has_context = context != nullptr;
  const std::lock_guard guard(tracer_);
  add(pointer, block);
  Undo undo([&] {
    remove(pointer);
    tracer_.take_context(pointer);
  });
  tracer_.arrived(block.info(pointer, std::move(context)), block.is_far);
  undo.dismiss();
}

std::optional<TorchDevice::LiveBlock> TorchDevice::remove_traced(void* pointer) noexcept {
  TorchContext context;
  succeeds([&] { context = find(pointer) ? tracer_.gather_context(true) : nullptr; });
  const std::lock_guard guard(tracer_);
  std::optional<LiveBlock> block = remove(pointer);
  if (block) {
    succeeds([&] { tracer_.leaving(block->info(pointer, context), block->is_far); });
    block->has_context = false;
  }
  return block;
}

void TorchDevice::drop_context(void* pointer) noexcept {
  const std::lock_guard guard(tracer_);
  tracer_.take_context(pointer);
}

[[gnu::flatten]] bool TorchDevice::try_free(void* pointer) noexcept {
  return tracer_.is_on() ? finish_free(pointer, remove_traced(pointer))
                         : finish_free(pointer, remove(pointer));
}

bool TorchDevice::finish_free(void* pointer, const std::optional<LiveBlock>& block) noexcept {
  if (!block) {
    return false;
  }
  if (block->has_context) [[unlikely]] {
    drop_context(pointer);
  }
  if (shim_.is_profiling() && !block->is_far) [[unlikely]] {
    report_to_profiler(pointer, -static_cast<std::int64_t>(block->size()));
  }
  allocator_.free(pointer, block->stream, block->is_private);
  return true;
}

// To the history and the profiler, a block that leaves the GPU is freed, and allocated as it
// returns.
void TorchDevice::note_moved(void* from, void* to, bool is_far) noexcept {
  const std::lock_guard tracer_guard(tracer_);
  std::unique_lock guard(lock_);
  std::optional<LiveBlock> block = blocks_.remove(reinterpret_cast<Address>(from));
  if (!block) {
    return;
  }
  block->is_far = is_far;
  blocks_.insert(reinterpret_cast<Address>(to), *block);  // which has room, after the removal
  const bool is_large = PrivatePool::is_large(block->requested);
  is_far ? statistics_.allocated().subtract(block->size(), is_large)
         : statistics_.allocated().add(block->size(), is_large);
  guard.unlock();
  succeeds([&] {
    TorchContext context = tracer_.leaving(block->info(from), !is_far);
    tracer_.arrived(block->info(to, std::move(context)), is_far);
  });
  if (shim_.is_profiling()) {
    const auto size = static_cast<std::int64_t>(block->size());
    report_to_profiler(is_far ? from : to, is_far ? -size : size);
  }
}

void TorchDevice::report_to_profiler(void* pointer, std::int64_t size) noexcept {
  succeeds([&] {
    const std::size_t in_pool = policy().stats().reserved_bytes;
    std::unique_lock guard(lock_);
    const std::size_t allocated = statistics_.allocated().current();
    const std::size_t reserved = in_pool + statistics_.foreign_bytes();
    guard.unlock();
    shim_.report_to_profiler(allocator_.device(), pointer, size, allocated, reserved);
  });
}

std::optional<TorchDevice::LiveBlock> TorchDevice::find(const void* pointer) {
  const std::lock_guard guard(lock_);
  return blocks_.find(reinterpret_cast<Address>(pointer));
}

bool TorchDevice::try_record_stream(void* pointer, Stream stream) {
  const std::optional<LiveBlock> block = find(pointer);
  if (block) {
    allocator_.mark_used(pointer, stream);
  }
  return block.has_value();
}

}  // namespace tenure::adapters
