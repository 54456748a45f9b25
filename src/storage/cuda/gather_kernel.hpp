// A kernel that copies a batch of small pieces, reading or writing pinned memory directly.
//
// The copy engines take a fixed time for each piece, which is more than a small piece takes on the
// bus. The driver compiles the kernel on its first use. Thread-safe.
#pragma once

#include <atomic>

#include "core/copy_batch.hpp"
#include "storage/cuda/api.hpp"
#include "tenure/stream.hpp"

namespace tenure::cuda {

class Gpu;

class GatherKernel {
 public:
  // Whether it can copy the batch, and would be faster than the copy engines.
  static bool suits(const CopyBatch& batch) noexcept;

  // The device's context is current. False, with nothing queued, if it cannot run there.
  bool try_launch(const Gpu& gpu, const CopyBatch& batch, Stream stream);

  // The context that it was loaded into is gone.
  void forget() noexcept { kernel_ = nullptr; }

 private:
  Kernel load(const Gpu& gpu);

  std::atomic<Kernel> kernel_{nullptr};
  std::atomic<bool> is_refused_{false};
};

}  // namespace tenure::cuda
