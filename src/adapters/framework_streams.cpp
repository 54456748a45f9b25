#include "adapters/framework_streams.hpp"

#include <utility>

#include "base/undo.hpp"
#include "storage/cuda/gpu.hpp"
#include "tenure/pool.hpp"

namespace tenure::adapters {

FrameworkStreams::FrameworkStreams(Place device, std::shared_ptr<Allocator> allocator,
                                   PointerAllocator& pointers)
    : device_(device), allocator_(std::move(allocator)), pointers_(pointers), tracker_(device) {
  tracker_.confine();
}

void* FrameworkStreams::allocate_slow(std::size_t size, Stream stream, StreamUse use) {
  if (use == StreamUse::unordered) [[unlikely]] {
    return allocate_unordered(size);
  }
  if (use != StreamUse::stream_ordered && reuse_ == Reuse::stream_ordered) [[unlikely]] {
    confine();
  }
  if (!cuda::is_default_stream(stream)) {
    if (use == StreamUse::external) {
      return allocate_on_external(size, stream);
    }
    if (use == StreamUse::permanent) {
      register_once(stream);
    }
  }
  return allocate_in_order(size, stream);
}

void FrameworkStreams::confine() {
  const bool confined = succeeds([&] { as_pool(allocator_)->confine_to_streams(); });
  reuse_ = confined ? Reuse::confined_by_pool : Reuse::after_device_wait;
}

// Registering only saves driver calls, so a failure is no error, and the next allocation retries.
void FrameworkStreams::register_once(Stream stream) {
  const std::lock_guard guard(mutex_);
  if (!tracker_.is_registered(stream) && !tracker_.is_capturing(stream) &&
      succeeds([&] { allocator_->register_stream(stream); })) {
    tracker_.register_stream(stream);
  }
  registered_slot(stream) = tracker_.is_registered(stream) ? stream.handle : 0;
}

void* FrameworkStreams::allocate_on_external(std::size_t size, Stream stream) {
  std::unique_lock guard(mutex_);
  const DeferredFrees::StreamId id = tracker_.identify(stream);
  if (id) {
    for (void* const pointer : deferred_.take(*id)) {
      free_now(pointer, stream);
    }
  }
  guard.unlock();

  void* const pointer = allocate_in_order(size, stream);
  Undo undo([&] { pointers_.free(pointer, stream); });
  guard.lock();
  deferred_.watch(pointer, id);
  undo.dismiss();
  return pointer;
}

void* FrameworkStreams::allocate_unordered(std::size_t size) {
  const Stream stream = idle_stream();
  void* const pointer = allocate_in_order(size, stream);
  Undo undo([&] { pointers_.free(pointer, stream); });
  // This waits only if the allocator has ordered the stream after the block's last owner.
  synchronize(device_, stream);
  const std::lock_guard guard(mutex_);
  deferred_.watch(pointer, DeferredFrees::any_stream);
  undo.dismiss();
  return pointer;
}

Stream FrameworkStreams::idle_stream() {
  std::unique_lock guard(mutex_);
  if (cuda::is_default_stream(idle_stream_)) {
    idle_stream_ = cuda::Gpu::at(device_.index).create_stream();
  }
  const Stream stream = idle_stream_;
  guard.unlock();
  register_once(stream);
  return stream;
}

// After the allocator has refused.
void* FrameworkStreams::flush_and_allocate(std::size_t size, Stream stream) {
  if (size > allocator_->largest_request() || !flush_deferred()) {
    throw allocator_->out_of_memory(size);
  }
  return pointers_.allocate(size, stream);
}

void* FrameworkStreams::allocate_in_order(std::size_t size, Stream stream) {
  void* const pointer = allocate_or_flush(size, stream);
  // The wait comes second, because another thread may have freed these bytes a moment ago.
  if (reuse_ == Reuse::after_device_wait) [[unlikely]] {
    Undo undo([&] { pointers_.free(pointer, stream); });
    wait_for_other_streams(stream);
    undo.dismiss();
  }
  return pointer;
}

void FrameworkStreams::wait_for_other_streams(Stream stream) {
  const std::lock_guard guard(mutex_);
  if (!tracker_.is_only_busy_stream(stream) && !tracker_.is_capturing(stream) &&
      !tracker_.all_known_ordered(tracker_.consumer(stream))) {
    wait_for_device();
  }
}

// It leaves the device's peers alone, since a capture may be open on one of them.
void FrameworkStreams::wait_for_device() {
  const HostWait wait = tracker_.device_wait();
  synchronize(device_);
  tracker_.note_host_wait(wait);
}

void FrameworkStreams::free_or_defer(void* pointer, Stream stream) noexcept {
  succeeds([&] {
    const std::lock_guard guard(mutex_);
    if (!deferred_.try_defer(pointer, captures_ != 0)) {
      free_now(pointer, stream);
    }
  });
}

void FrameworkStreams::free_now(void* pointer, Stream stream) noexcept {
  if (reuse_ == Reuse::after_device_wait) {
    tracker_.mark_free(stream);
  }
  pointers_.free(pointer, stream);
}

bool FrameworkStreams::flush_deferred() {
  const std::lock_guard guard(mutex_);
  std::unique_lock capture_guard(capture_mutex_);
  if (deferred_.empty() || captures_ != 0) {
    return false;
  }
  wait_for_device();
  capture_guard.unlock();
  deferred_.for_each([&](void* pointer) { pointers_.free(pointer, idle_stream_); });
  deferred_.clear();
  return true;
}

std::size_t FrameworkStreams::deferred_bytes() const {
  const std::lock_guard guard(mutex_);
  std::size_t bytes = 0;
  deferred_.for_each([&](void* pointer) { bytes += pointers_.size_of(pointer); });
  return bytes;
}

void FrameworkStreams::begin_capture() noexcept {
  const std::lock_guard guard(capture_mutex_);
  ++captures_;
}

void FrameworkStreams::end_capture() noexcept {
  deferred_.note_capture_ended();
  --captures_;
}

}  // namespace tenure::adapters
