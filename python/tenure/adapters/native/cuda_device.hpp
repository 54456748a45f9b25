// One device's allocator, which every CUDA adapter in the process shares. Thread-safe.
//
// It is opened at its first use, so that CUDA starts no earlier than the program starts it, and no
// context is made for a device that the program leaves alone. It is never destroyed. In a forked
// child, where CUDA cannot be used, the parent's devices are gone.
#pragma once

#include <cstddef>

#include "cuda_context.hpp"
#include "cuda_graphs.hpp"
#include "cuda_streams.hpp"
#include "tenure/tenure.h"

namespace tenure::adapters {

class CudaDevice {
 public:
  static constexpr int max_count = 128;  // PyTorch's index is one signed byte

  // As PyTorch and CuPy align blocks, which textures over linear memory rely on. Where every size
  // is a multiple of it, so is every address.
  static constexpr std::size_t alignment = 512;

  static constexpr std::size_t rounded(std::size_t size) noexcept {
    return size + alignment > size ? (size + alignment - 1) & -alignment : size;
  }

  // Gives the same allocator each time, or else NULL and the reason. It runs under no lock.
  using Opener = tenure_allocator* (*)(int device, char* reason, std::size_t capacity);
  static void set_opener(Opener opener) noexcept;

  // `at` opens it if need be. `find` gives null instead, as for every index from `count` on.
  static CudaDevice& at(int index);
  static CudaDevice* find(int index) noexcept;
  static int count() noexcept;

  // Throws an `Error`, also when there is no room. `size` is not 0.
  void* allocate(std::size_t size, void* stream, StreamLife life);
  void free(void* pointer, void* stream) noexcept;

  // Returns the bytes given back.
  std::size_t trim();

  // The limit that the spec gave still holds.
  void set_limit(std::size_t limit);

  tenure_allocator* pool() const noexcept { return pool_; }
  CudaGraphs& graphs() noexcept { return graphs_; }
  CudaStreams& streams() noexcept { return streams_; }

 private:
  CudaDevice(int index, tenure_allocator* pool);

  tenure_allocator* const pool_;
  const std::size_t spec_limit_;
  const CudaContext context_;
  CudaStreams streams_;
  CudaGraphs graphs_;
};

}  // namespace tenure::adapters
