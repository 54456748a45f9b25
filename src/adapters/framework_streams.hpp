// Allocates and frees on one device by the stream rules that frameworks assume. Thread-safe.
//
// - PyTorch and CuPy reuse a block only on its own stream, and programs rely on that. So their
//   first allocation confines the pool to its streams. Other allocators cannot be confined, so
//   there the host waits for the device whenever a stream allocates after another has freed.
// - A stream that lasts as long as the process is registered, so using it calls no driver.
// - An external stream may be destroyed before its blocks are freed; see `DeferredFrees`.
// - Numba names no stream. Its blocks are idle when it gets them, and are reused only after a wait
//   for the device. In between they belong to a stream of our own, which has no other work.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "adapters/deferred_frees.hpp"
#include "core/streams/stream_tracker.hpp"
#include "tenure/pointer_allocator.hpp"

namespace tenure::adapters {

// What a framework promises about the stream of an allocation. _cuda.py has the same values.
enum class StreamUse {
  until_free = 0,      // it exists until the block is freed
  external = 1,        // it may be destroyed at any time
  permanent = 2,       // it is never destroyed
  stream_ordered = 3,  // the free names a live stream, which is ordered after all of its uses
  unordered = 4,       // it is ignored: as with cuMemAlloc, any stream may use the block at once
};

class FrameworkStreams {
 public:
  FrameworkStreams(Place device, std::shared_ptr<Allocator> allocator, PointerAllocator& pointers);

  // Throws `OutOfMemory` only if flushing the deferred frees does not make room.
  void* allocate(std::size_t size, Stream stream, StreamUse use) {
    const bool is_known = use == StreamUse::permanent && registered_slot(stream) == stream.handle &&
                          reuse_.load(std::memory_order_acquire) == Reuse::confined_by_pool;
    return is_known ? allocate_or_flush(size, stream) : allocate_slow(size, stream, use);
  }

  // If the heap has no room to defer the free, the block stays live, which is safe.
  void free(void* pointer, Stream stream) noexcept {
    if (!deferred_.is_watching() && reuse_ != Reuse::after_device_wait) [[likely]] {
      pointers_.free(pointer, stream);
    } else {
      free_or_defer(pointer, stream);
    }
  }

  // Waits for the device and carries out the deferred frees. False if there are none, or if a
  // capture is open, which the wait would invalidate.
  bool flush_deferred();
  std::size_t deferred_bytes() const;

  // These take none of the allocator's locks, and wait for no thread that does.
  void begin_capture() noexcept;
  void end_capture() noexcept;

 private:
  enum class Reuse { stream_ordered, confined_by_pool, after_device_wait };

  // The default stream needs no registering, and has slot 0 to itself.
  std::atomic<std::uint64_t>& registered_slot(Stream stream) noexcept {
    const std::size_t hash = stream.handle * 0x9e3779b97f4a7c15 >> 56;
    return registered_[stream.handle != 0 ? hash + 1 : 0];
  }

  void* allocate_or_flush(std::size_t size, Stream stream) {
    void* const pointer = pointers_.try_allocate(size, stream);
    return pointer != nullptr ? pointer : flush_and_allocate(size, stream);
  }

  void* flush_and_allocate(std::size_t size, Stream stream);
  void* allocate_slow(std::size_t size, Stream stream, StreamUse use);
  void free_or_defer(void* pointer, Stream stream) noexcept;
  void confine();
  void register_once(Stream stream);
  void* allocate_on_external(std::size_t size, Stream stream);
  void* allocate_unordered(std::size_t size);
  Stream idle_stream();
  void* allocate_in_order(std::size_t size, Stream stream);
  void wait_for_other_streams(Stream stream);

  // The caller holds the mutex.
  void free_now(void* pointer, Stream stream) noexcept;
  void wait_for_device();

  const Place device_;
  const std::shared_ptr<Allocator> allocator_;
  PointerAllocator& pointers_;
  std::atomic<Reuse> reuse_ = Reuse::stream_ordered;
  std::array<std::atomic<std::uint64_t>, 257> registered_{};  // some of those streams, by hash

  mutable std::mutex mutex_;  // never held during an allocation, which may run a callback
  StreamTracker tracker_;     // it is told of frees only under `after_device_wait`
  DeferredFrees deferred_;
  Stream idle_stream_;  // the default stream until the first unordered allocation

  std::mutex capture_mutex_;  // it keeps a capture from beginning during a wait for the device
  std::atomic<int> captures_ = 0;
};

}  // namespace tenure::adapters
