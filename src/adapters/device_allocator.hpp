// One GPU's allocator, which every CUDA adapter in the process shares. Thread-safe.
//
// It is opened at its first use, so that CUDA starts no earlier than the program starts it, and no
// context is created on a GPU that the program does not use. It is never destroyed. A forked child
// cannot use CUDA, and does not find its parent's allocators, whose locks may be held.
#pragma once

#include <cstddef>
#include <memory>

#include "adapters/framework_streams.hpp"
#include "adapters/private_pools.hpp"
#include "core/fork_guard.hpp"
#include "tenure/tenure.h"

namespace tenure::adapters {

class DeviceAllocator {
 public:
  static constexpr int max_devices = 128;  // PyTorch's device index is one signed byte

  // PyTorch and CuPy align blocks to this, and textures over linear memory rely on it. Where every
  // size is a multiple of it, so is every address.
  static constexpr std::size_t alignment = 512;

  static constexpr std::size_t round_size(std::size_t size) noexcept {
    return size + alignment > size ? (size + alignment - 1) & -alignment : size;
  }

  // Returns the same handle each time, or else writes the reason and returns null. It runs under
  // no lock, since it is Python code.
  using Opener = tenure_allocator* (*)(int device, char* reason, std::size_t capacity);
  static void set_opener(Opener opener) noexcept;

  // `open` opens the allocator if need be. `find` returns null instead.
  static DeviceAllocator& open(int device);
  static DeviceAllocator* find(int device) noexcept;

  // The first open allocator for which `predicate` is true, or null.
  template <typename Predicate>
  static DeviceAllocator* find_if(Predicate predicate) {
    for (int device = 0; device < max_devices; ++device) {
      if (DeviceAllocator* const found = find(device); found != nullptr && predicate(*found)) {
        return found;
      }
    }
    return nullptr;
  }

  template <typename Action>
  static void for_each(Action action) {
    find_if([&](DeviceAllocator& each) {
      action(each);
      return false;
    });
  }

  // Throws `OutOfMemory` or an `Error`. `size` is not 0.
  void* allocate(std::size_t size, Stream stream, StreamUse use);
  void free(void* pointer, Stream stream) noexcept;

  bool owns(const void* pointer) const noexcept { return pointers_.size_of(pointer) != 0; }
  void mark_used(const void* pointer, Stream stream);

  // Returns the bytes given back.
  std::size_t trim();

  // The spec's own limit still applies.
  void set_limit(std::size_t limit);

  int device() const noexcept { return device_; }
  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }
  PrivatePools& private_pools() noexcept { return private_pools_; }
  std::size_t deferred_bytes() const { return streams_.deferred_bytes(); }
  void flush_deferred() { streams_.flush_deferred(); }

 private:
  DeviceAllocator(int device, tenure_allocator& handle);

  const int device_;
  const ForkGuard fork_guard_{false};
  const std::shared_ptr<Allocator> allocator_;
  PointerAllocator& pointers_;
  const std::size_t spec_limit_;
  FrameworkStreams streams_;
  PrivatePools private_pools_;
};

}  // namespace tenure::adapters
