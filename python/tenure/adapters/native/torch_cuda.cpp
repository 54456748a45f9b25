// The hooks of PyTorch's CUDAPluggableAllocator, with the signatures that it calls them by, and the
// counts behind `torch.cuda.memory_stats`. Thread-safe.
//
// PyTorch checks no result, so a failure is thrown through it as one of its own exceptions. The
// hooks that it calls from destructors never throw.
#include "torch_cuda.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <string>

#include "cuda_device.hpp"
#include "cuda_status.hpp"
#include "export.hpp"
#include "tenure/cuda.hpp"

namespace tenure::adapters {
namespace {

struct TorchCount {
  std::int64_t current = 0;
  std::int64_t peak = 0;
  std::int64_t allocated = 0;
  std::int64_t freed = 0;

  void add(std::int64_t change) {
    current += change;
    peak = std::max(peak, current);
    (change > 0 ? allocated : freed) += std::abs(change);
  }
};

// _torch_cuda_statistics.py has the same layout.
struct TorchCounts {
  enum Sizes { all, small, large };

  std::array<std::array<TorchCount, 3>, 3> by_measure{};  // blocks, requested and rounded bytes
  std::int64_t refusals = 0;
  std::int64_t trimmed_bytes = 0;
  double fraction = 1;
};

struct alignas(64) TorchDevice {
  std::mutex mutex;
  TorchCounts counts;
};

const TorchCudaShim* torch_shim = nullptr;
std::array<TorchDevice, CudaDevice::max_count> torch_devices;

// Only for a device that is open, so that a forked child never takes a lock of its parent's.
template <typename Action>
auto with_counts(int index, Action action) {
  const std::lock_guard guard(torch_devices[index].mutex);
  return action(torch_devices[index].counts);
}

// `sign` is 1 for an allocation, -1 for a free and 0 for a refusal.
void count(int index, const CudaDevice& device, void* pointer, std::size_t size, int sign) {
  const auto rounded = static_cast<std::int64_t>(CudaDevice::rounded(size));
  const std::int64_t allocated = with_counts(index, [&](TorchCounts& counts) {
    auto& [blocks, requested_bytes, rounded_bytes] = counts.by_measure;
    counts.refusals += sign == 0 ? 1 : 0;
    for (const auto sizes :
         {TorchCounts::all, size <= MiB ? TorchCounts::small : TorchCounts::large}) {
      blocks[sizes].add(sign);
      requested_bytes[sizes].add(sign * static_cast<std::int64_t>(size));
      rounded_bytes[sizes].add(sign * rounded);
    }
    return rounded_bytes[TorchCounts::all].current;
  });
  if (torch_shim->profiling()) [[unlikely]] {
    torch_shim->report(index, pointer, sign < 0 ? -rounded : rounded, allocated,
                       tenure_stat(device.pool(), "reserved_bytes"));
  }
}

template <typename Action>
void or_throw(Action action) {
  if (status_of(action) != TENURE_OK) {
    torch_shim->fail(("Tenure: " + cuda_failure).c_str(), false);
  }
}

}  // namespace

TENURE_ADAPTERS_API void tenure_torch_cuda_attach(const TorchCudaShim* shim) {
  torch_shim = shim;
}

TENURE_ADAPTERS_API void* tenure_torch_cuda_allocate(std::size_t size, int index, void* stream) {
  if (size == 0) {
    return nullptr;
  }
  const bool own = is_default_stream(stream) || torch_shim->owns_stream(index, stream);
  CudaDevice* device = nullptr;
  void* pointer = nullptr;
  const int status = status_of([&] {
    device = &CudaDevice::at(index);
    pointer = device->allocate(size, stream, own ? StreamLife::process : StreamLife::unknown);
  });
  if (status == TENURE_OK) [[likely]] {
    count(index, *device, pointer, size, 1);
    return pointer;
  }
  // Programs that search for a batch size look for these words.
  const bool full = device != nullptr && is_out_of_memory(static_cast<ErrorCode>(status));
  const std::string message = (full ? "CUDA out of memory. Tenure: " : "Tenure: ") + cuda_failure;
  if (full) {
    count(index, *device, nullptr, size, 0);
  }
  torch_shim->fail(message.c_str(), full);
  return nullptr;
}

// It is given the requested size, and the stream of the allocation.
TENURE_ADAPTERS_API void tenure_torch_cuda_free(void* pointer, std::size_t size, int index,
                                                void* stream) {
  if (CudaDevice* const device = CudaDevice::find(index); device != nullptr && pointer != nullptr) {
    count(index, *device, pointer, size, -1);
    device->free(pointer, stream);
  }
}

// PyTorch names no device here, and also passes tensors whose memory came from elsewhere.
TENURE_ADAPTERS_API void tenure_torch_cuda_record_stream(void* pointer, void* stream) {
  for (int index = 0; index < CudaDevice::count(); ++index) {
    CudaDevice* const device = CudaDevice::find(index);
    if (device != nullptr && tenure_size_of(device->pool(), pointer) != 0) {
      return or_throw([&] {
        device->graphs().route(stream);
        require_ok(tenure_mark_used(device->pool(), pointer, stream));
      });
    }
  }
}

TENURE_ADAPTERS_API void tenure_torch_cuda_empty_cache() {
  for (int index = 0; index < CudaDevice::count(); ++index) {
    if (CudaDevice* const device = CudaDevice::find(index)) {
      or_throw([&] {
        const auto bytes = static_cast<std::int64_t>(device->trim());
        with_counts(index, [&](TorchCounts& counts) { counts.trimmed_bytes += bytes; });
      });
    }
  }
}

TENURE_ADAPTERS_API void tenure_torch_cuda_set_fraction(double fraction, int index) {
  or_throw([&] {
    CudaDevice& device = CudaDevice::at(index);
    const auto memory = static_cast<double>(cuda_devices().at(index).memory);
    device.set_limit(fraction < 1 ? static_cast<std::size_t>(fraction * memory) : unlimited);
    with_counts(index, [&](TorchCounts& counts) { counts.fraction = fraction; });
  });
}

TENURE_ADAPTERS_API void* tenure_torch_cuda_base(void* pointer, std::size_t* size) {
  for (int index = 0; index < CudaDevice::count(); ++index) {
    const CudaDevice* const device = CudaDevice::find(index);
    tenure_backing backing{};
    if (device != nullptr &&
        tenure_backing_of(device->pool(), pointer, &backing, sizeof backing) == TENURE_OK) {
      if (size != nullptr) {
        *size = backing.size;
      }
      return backing.address;
    }
  }
  torch_shim->fail("Tenure: that address is in no block of a pool", false);
  return nullptr;
}

TENURE_ADAPTERS_API void tenure_torch_cuda_begin_pool(int index, PoolId id, StreamFilter filter) {
  or_throw([&] { CudaDevice::at(index).graphs().begin(id, std::move(filter)); });
}

TENURE_ADAPTERS_API void tenure_torch_cuda_end_pool(int index, PoolId id) {
  if (CudaDevice* const device = CudaDevice::find(index)) {
    status_of([&] { device->graphs().end(id); });
  }
}

TENURE_ADAPTERS_API void tenure_torch_cuda_release_pool(int index, PoolId id) {
  if (CudaDevice* const device = CudaDevice::find(index)) {
    status_of([&] { device->graphs().release(id); });
  }
}

TENURE_ADAPTERS_API void tenure_torch_cuda_counts(int index, TorchCounts* result) {
  *result = {};
  if (CudaDevice::find(index) != nullptr) {
    with_counts(index, [&](const TorchCounts& counts) { *result = counts; });
  }
}

// The peaks, or else the totals.
TENURE_ADAPTERS_API void tenure_torch_cuda_reset(int index, bool peaks) {
  if (CudaDevice::find(index) == nullptr) {
    return;
  }
  with_counts(index, [&](TorchCounts& counts) {
    for (auto& by_size : counts.by_measure) {
      for (TorchCount& each : by_size) {
        each = peaks ? TorchCount{each.current, each.current, each.allocated, each.freed}
                     : TorchCount{each.current, each.peak};
      }
    }
    if (!peaks) {
      counts.refusals = counts.trimmed_bytes = 0;
    }
  });
}

}  // namespace tenure::adapters
