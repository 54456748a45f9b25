// One GPU's allocator, which every CUDA adapter in the process shares. Thread-safe.
//
// It is opened at its first use, so that CUDA starts no earlier than the program starts it, and no
// context is created on a GPU that the program does not use. It is never destroyed. A forked child
// cannot use CUDA, and does not find its parent's allocators, whose locks may be held.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "adapters/device_limit.hpp"
#include "adapters/framework_streams.hpp"
#include "adapters/private_pools/private_pools.hpp"
#include "core/fork_guard.hpp"
#include "tenure/tenure.h"

namespace tenure::adapters {

class MovableTensors;

struct Allocation {
  void* pointer = nullptr;
  std::size_t size = 0;  // rounded
  bool is_private = false;
};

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

  // Throws `OutOfMemory` or an `Error`. `size` is not 0. Only PyTorch's blocks may be private: the
  // other frameworks do not keep its pools' contract, and a pool's own allocator may call them.
  Allocation allocate(std::size_t size, Stream stream, StreamUse use, bool may_be_private) {
    const std::size_t rounded = round_size(size);
    if (tensors_ != nullptr || private_pools_.any_scope()) [[unlikely]] {
      return allocate_unusual(rounded, stream, use, may_be_private);
    }
    return allocate_or_reclaim(rounded, stream, use, may_be_private);
  }

  void free(void* pointer, Stream stream, bool is_private) noexcept {
    if (is_private) {
      private_pools_.free(reinterpret_cast<Address>(pointer));
    } else {
      streams_.free(pointer, stream);
    }
  }

  void mark_used(const void* pointer, Stream stream);

  // The same allocator, but its segments count against the limit and are never offloaded.
  SegmentAllocator adopt(SegmentAllocator allocator);

  // Returns the bytes given back.
  std::size_t trim();

  // The spec's own limit still applies.
  void set_limit(std::size_t limit);

  int device() const noexcept { return device_; }
  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }
  PrivatePools& private_pools() noexcept { return private_pools_; }
  MovableTensors* movable_tensors() const noexcept { return tensors_; }  // null unless it offloads
  bool is_inherited() const noexcept { return fork_guard_.inherited(); }

  // The bytes that a framework has freed, and that the allocator still counts as live.
  std::size_t deferred_bytes() const { return streams_.deferred_bytes(); }
  void flush_deferred() { streams_.flush_deferred(); }

 private:
  DeviceAllocator(int device, tenure_allocator& handle);

  Allocation allocate_or_reclaim(std::size_t size, Stream stream, StreamUse use,
                                 bool may_be_private) {
    try {
      return {streams_.allocate(size, stream, use), size};
    } catch (const OutOfMemory& error) {
      return retry(size, stream, use, may_be_private, error);
    }
  }

  Allocation allocate_unusual(std::size_t size, Stream stream, StreamUse use, bool may_be_private);
  std::optional<Range> allocate_private(std::size_t size, Stream stream);
  std::optional<Range> allocate_past_default_limit(std::size_t size, Stream stream);
  bool fits_near(std::size_t size) const;
  Allocation retry(std::size_t size, Stream stream, StreamUse use, bool may_be_private,
                   const OutOfMemory& error);

  const int device_;
  const ForkGuard fork_guard_{false};
  const std::shared_ptr<Allocator> allocator_;
  PointerAllocator& pointers_;
  MovableTensors* const tensors_;
  DeviceLimit limit_;
  FrameworkStreams streams_;
  PrivatePools private_pools_;
};

}  // namespace tenure::adapters
