// The entry points that _cuda.py calls, for CuPy, RMM and Numba above all. Thread-safe.
//
// Those that return `int` return a `tenure_status`, with the reason in `tenure_last_error`.
#include <cstddef>
#include <cstdint>

#include "adapters/api.hpp"
#include "adapters/device_allocator.hpp"
#include "adapters/ipc/peers.hpp"
#include "c_api/handle.hpp"
#include "storage/cuda/gpu.hpp"

namespace tenure::adapters {
namespace {

// PyTorch's ids have a 0 in one half, so these never collide with them.
PoolId pool_id_of(unsigned long long graph) {
  return {~0ULL, graph};
}

}  // namespace

// It does not initialise the driver.
TENURE_ADAPTERS_API bool tenure_adapters_cuda_is_installed() {
  return c_api::result_or(false, cuda::Driver::is_installed);
}

TENURE_ADAPTERS_API bool tenure_adapters_cuda_has_device() {
  return c_api::result_or(false, [] { return cuda::Driver::get().device_count() > 0; });
}

// These two are also true if the driver fails, because opening a device will then report the cause.
TENURE_ADAPTERS_API bool tenure_adapters_cuda_all_are_peers() {
  return c_api::result_or(true, all_are_peers);
}

TENURE_ADAPTERS_API bool tenure_adapters_cuda_can_grant_all_peers(int device) {
  return c_api::result_or(true, [&] { return can_grant_all_peers(device); });
}

TENURE_ADAPTERS_API void tenure_adapters_cuda_set_opener(DeviceAllocator::Opener opener) {
  DeviceAllocator::set_opener(opener);
}

// Returns the address, or else the status negated, which saves ctypes an argument.
TENURE_ADAPTERS_API std::intptr_t tenure_adapters_cuda_allocate(int device, std::size_t size,
                                                                void* stream, StreamUse use) {
  void* pointer = nullptr;
  const int status = c_api::guarded([&] {
    if (size != 0) {
      pointer = DeviceAllocator::open(device)
                    .allocate(size, Stream::from_pointer(stream), use, false)
                    .pointer;
    }
  });
  return status == TENURE_OK ? reinterpret_cast<std::intptr_t>(pointer) : -status;
}

TENURE_ADAPTERS_API void tenure_adapters_cuda_free(int device, void* pointer, void* stream) {
  if (DeviceAllocator* const allocator = DeviceAllocator::find(device);
      allocator != nullptr && pointer != nullptr) {
    allocator->free(pointer, Stream::from_pointer(stream), false);
  }
}

TENURE_ADAPTERS_API int tenure_adapters_cuda_trim(int device) {
  DeviceAllocator* const allocator = DeviceAllocator::find(device);
  return allocator != nullptr ? c_api::guarded([&] { allocator->trim(); }) : TENURE_OK;
}

TENURE_ADAPTERS_API int tenure_adapters_cuda_set_limit(int device, std::size_t limit) {
  return c_api::guarded([&] { DeviceAllocator::open(device).set_limit(limit); });
}

TENURE_ADAPTERS_API std::size_t tenure_adapters_cuda_deferred_bytes(int device) {
  const DeviceAllocator* const allocator = DeviceAllocator::find(device);
  return allocator != nullptr ? allocator->deferred_bytes() : 0;
}

// Waits for the device and carries out those frees, unless there are none or a capture is open.
TENURE_ADAPTERS_API int tenure_adapters_cuda_flush_deferred(int device) {
  DeviceAllocator* const allocator = DeviceAllocator::find(device);
  return allocator != nullptr ? c_api::guarded([&] { allocator->flush_deferred(); }) : TENURE_OK;
}

// Call it just before a capture begins on `stream`. The caller chooses the number `graph`.
TENURE_ADAPTERS_API int tenure_adapters_cuda_begin_graph(int device, unsigned long long graph,
                                                         void* stream) {
  return c_api::guarded([&] {
    PrivatePools& pools = DeviceAllocator::open(device).private_pools();
    // Or a loop that makes graphs would fill the device. `torch.cuda.graph` does the same.
    pools.reclaim();
    pools.begin_scope(pool_id_of(graph), {[stream](void* other) { return other == stream; },
                                          Stream::from_pointer(stream)});
  });
}

TENURE_ADAPTERS_API int tenure_adapters_cuda_end_graph(int device, unsigned long long graph) {
  return c_api::guarded(
      [&] { DeviceAllocator::open(device).private_pools().end_scope(pool_id_of(graph)); });
}

TENURE_ADAPTERS_API int tenure_adapters_cuda_release_graph(int device, unsigned long long graph) {
  return c_api::guarded(
      [&] { DeviceAllocator::open(device).private_pools().release(pool_id_of(graph)); });
}

}  // namespace tenure::adapters
