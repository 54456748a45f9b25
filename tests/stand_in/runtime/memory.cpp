// Allocations, copies and fills. The direction of a copy follows from its addresses.
#include "runtime.hpp"

using namespace stand_in::runtime;

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return in_context(cuMemGetInfo, free, total);
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  *pointer = nullptr;
  return size == 0 ? note(bind_context())
                   : in_context(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(pointer), size);
}

cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned flags) {
  return in_context(cuMemAllocManaged, reinterpret_cast<CUdeviceptr*>(pointer), size, flags);
}

// NVIDIA's frees wait for the whole device, and PyTorch relies on that. These wait for the least
// that makes such a client right.
cudaError_t cudaFree(void* pointer) {
  stand_in_finish_users(address_of(pointer));
  return in_context(cuMemFree, address_of(pointer));
}

cudaError_t cudaFreeHost(void* pointer) {
  stand_in_finish_users(address_of(pointer));
  return in_context(cuMemFreeHost, pointer);
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  *pointer = nullptr;
  return size == 0 ? note(bind_context()) : in_context(cuMemHostAlloc, pointer, size, flags);
}

cudaError_t cudaMallocHost(void** pointer, size_t size) {
  return cudaHostAlloc(pointer, size, cudaHostAllocDefault);
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned flags) {
  return in_context(cuMemHostRegister, pointer, size, flags);
}

cudaError_t cudaHostUnregister(void* pointer) {
  return in_context(cuMemHostUnregister, pointer);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  if (const cudaError_t error = note(initialise())) {
    return error;
  }
  const auto ask = [&](CUpointer_attribute attribute) {
    int value = 0;
    cuPointerGetAttribute(&value, attribute, address_of(pointer));
    return value;
  };
  *attributes = {};
  attributes->type = static_cast<cudaMemoryType>(ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
  attributes->device = cudaInvalidDeviceId;
  if (attributes->type != cudaMemoryTypeUnregistered) {
    attributes->device = ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    attributes->devicePointer = const_cast<void*>(pointer);
    if (ask(CU_POINTER_ATTRIBUTE_IS_MANAGED) != 0) {
      attributes->type = cudaMemoryTypeManaged;
    }
  }
  if (attributes->type != cudaMemoryTypeDevice) {
    attributes->hostPointer = const_cast<void*>(pointer);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  return in_context(cuMemcpyAsync, address_of(to), address_of(from), size, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(to, from, size, kind, nullptr);
  return error != cudaSuccess || kind == cudaMemcpyDeviceToDevice ? error
                                                                  : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t size, cudaStream_t stream) {
  CUcontext to_context = nullptr;
  CUcontext from_context = nullptr;
  if (const cudaError_t error = note(primary_context(to_device, to_context))) {
    return error;
  }
  if (const cudaError_t error = note(primary_context(from_device, from_context))) {
    return error;
  }
  return in_context(cuMemcpyPeerAsync, address_of(to), to_context, address_of(from), from_context,
                    size, stream);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  return in_context(cuMemsetD8Async, address_of(to), static_cast<unsigned char>(value), size,
                    stream);
}

cudaError_t cudaMemset(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size, nullptr);
}
