// An allocator as a resource of CCCL's `cuda::mr`, which RMM and libcu++ take by value.
//
//   DeviceResource resource(open_allocator("pool(cuda:0)"));
//   rmm::mr::set_current_device_resource(resource);
//
// Copies share the allocator, keep it alive and compare equal. Thread-safe. Only this header needs
// CCCL, so no other includes it.
#pragma once

// Before version 3.1, CCCL hides the concepts unless this is defined when it is first included.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <concepts>
#include <cstddef>
#include <cuda/memory_resource>
#include <memory>
#include <type_traits>
#include <utility>

#include "tenure/aligned_allocator.hpp"

namespace tenure {

// With nvcc's `--default-stream per-thread`, the null stream is another one on each thread. The
// namespaces keep files that were built with and without that from sharing code.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline namespace per_thread_default_stream {
#else
inline namespace legacy_default_stream {
#endif

// The properties are `cuda::mr::device_accessible`, `cuda::mr::host_accessible` or both.
template <typename... Properties>
class CudaResource {
  template <typename Property>
  static constexpr bool has = (std::same_as<Property, Properties> || ...);

 public:
  static constexpr std::size_t default_alignment = 256;

  // Throws `not_accessible` if the allocator's memory lacks one of the properties.
  explicit CudaResource(std::shared_ptr<Allocator> allocator)
      : blocks_(std::make_shared<AlignedAllocator>(std::move(allocator))) {
    const Place place = blocks_->allocator().place();
    if (has<::cuda::mr::device_accessible> && !place.device_accessible()) {
      throw Error(ErrorCode::not_accessible, "no device can address " + to_string(place));
    }
    if (has<::cuda::mr::host_accessible> && !place.host_accessible()) {
      throw Error(ErrorCode::not_accessible, "the host cannot address " + to_string(place));
    }
  }

  // Null for size 0. Throws `OutOfMemory`, which is a `std::bad_alloc`.
  [[nodiscard]] void* allocate(::cuda::stream_ref stream, std::size_t size,
                               std::size_t alignment = default_alignment) {
    return blocks_->allocate(size, alignment, stream_of(stream));
  }

  void deallocate(::cuda::stream_ref stream, void* pointer, std::size_t /*size*/,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    blocks_->free(pointer, stream_of(stream));
  }

  // Any stream may use the block at once, because this waits for the default stream.
  [[nodiscard]] void* allocate_sync(std::size_t size, std::size_t alignment = default_alignment) {
    void* const pointer = blocks_->allocate(size, alignment);
    try {
      synchronize(allocator().place(), Stream{});
    } catch (...) {
      blocks_->free(pointer);
      throw;
    }
    return pointer;
  }

  // Work on other streams than the default one must have finished with the block.
  void deallocate_sync(void* pointer, std::size_t /*size*/,
                       std::size_t /*alignment*/ = default_alignment) noexcept {
    blocks_->free(pointer);
  }

#if CCCL_VERSION < 3001000
  // The same four, under the names that this CCCL knows.
  [[nodiscard]] void* allocate_async(std::size_t size, std::size_t alignment,
                                     ::cuda::stream_ref stream) {
    return allocate(stream, size, alignment);
  }

  void deallocate_async(void* pointer, std::size_t size, std::size_t alignment,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, pointer, size, alignment);
  }

  [[nodiscard]] void* allocate(std::size_t size, std::size_t alignment = default_alignment) {
    return allocate_sync(size, alignment);
  }

  void deallocate(void* pointer, std::size_t size,
                  std::size_t alignment = default_alignment) noexcept {
    deallocate_sync(pointer, size, alignment);
  }
#elif CCCL_VERSION >= 3002000
  using default_queries = ::cuda::mr::properties_list<Properties...>;
#endif

  Allocator& allocator() const noexcept {
    return blocks_->allocator();
  }

  friend bool operator==(const CudaResource&, const CudaResource&) = default;

  template <typename Property, std::enable_if_t<has<Property>, int> = 0>
  friend void get_property(const CudaResource& /*resource*/, Property /*property*/) noexcept {}

 private:
  static Stream stream_of(::cuda::stream_ref stream) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    return Stream::from_pointer(stream.get() != nullptr ? stream.get() : cudaStreamPerThread);
#else
    return Stream::from_pointer(stream.get());
#endif
  }

  std::shared_ptr<AlignedAllocator> blocks_;
};

using DeviceResource = CudaResource<::cuda::mr::device_accessible>;

}  // inline namespace
}  // namespace tenure
