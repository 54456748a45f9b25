// What _cuda.py calls. Those that return `int` give a `tenure_status`. Thread-safe.
#include <cstddef>
#include <cstdint>

#include "cuda_device.hpp"
#include "cuda_status.hpp"
#include "export.hpp"

namespace tenure::adapters {
namespace {

// PyTorch's ids have a 0 in one half.
PoolId own_pool_id(unsigned long long number) {
  return {~0ULL, number};
}

}  // namespace

TENURE_ADAPTERS_API const char* tenure_cuda_failure() {
  return cuda_failure.c_str();
}

TENURE_ADAPTERS_API void tenure_cuda_set_opener(CudaDevice::Opener opener) {
  CudaDevice::set_opener(opener);
}

// The address, or the status negated, which spares the hot path an argument.
TENURE_ADAPTERS_API std::intptr_t tenure_cuda_allocate(int device, std::size_t size, void* stream,
                                                       StreamLife life) {
  void* pointer = nullptr;
  const int status = status_of(
      [&] { pointer = size != 0 ? CudaDevice::at(device).allocate(size, stream, life) : nullptr; });
  return status == TENURE_OK ? reinterpret_cast<std::intptr_t>(pointer) : -status;
}

TENURE_ADAPTERS_API void tenure_cuda_free(int device, void* pointer, void* stream) {
  if (CudaDevice* const found = CudaDevice::find(device)) {
    found->free(pointer, stream);
  }
}

TENURE_ADAPTERS_API int tenure_cuda_trim(int device) {
  return status_of([&] {
    if (CudaDevice* const found = CudaDevice::find(device)) {
      found->trim();
    }
  });
}

TENURE_ADAPTERS_API int tenure_cuda_set_limit(int device, std::size_t limit) {
  return status_of([&] { CudaDevice::at(device).set_limit(limit); });
}

// Freed by a framework, and still live in the pool.
TENURE_ADAPTERS_API std::size_t tenure_cuda_held_bytes(int device) {
  CudaDevice* const found = CudaDevice::find(device);
  return found != nullptr ? found->streams().held_bytes() : 0;
}

// For a capture that is about to begin on `stream`. `graph` is a number of the caller's.
TENURE_ADAPTERS_API int tenure_cuda_graph_begin(int device, unsigned long long graph,
                                                void* stream) {
  return status_of([&] {
    CudaDevice::at(device).graphs().begin(own_pool_id(graph),
                                          [stream](void* other) { return other == stream; });
  });
}

TENURE_ADAPTERS_API int tenure_cuda_graph_end(int device, unsigned long long graph) {
  return status_of([&] { CudaDevice::at(device).graphs().end(own_pool_id(graph)); });
}

TENURE_ADAPTERS_API int tenure_cuda_graph_release(int device, unsigned long long graph) {
  return status_of([&] { CudaDevice::at(device).graphs().release(own_pool_id(graph)); });
}

TENURE_ADAPTERS_API int tenure_cuda_graph_abort() {
  return status_of([&] {
    for (int index = 0; index < CudaDevice::count(); ++index) {
      if (CudaDevice* const device = CudaDevice::find(index)) {
        device->graphs().abort();
      }
    }
  });
}

}  // namespace tenure::adapters
