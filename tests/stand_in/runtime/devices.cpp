// Starting the runtime, and devices. The current device is that of the driver's current context.
#include <algorithm>
#include <map>
#include <mutex>

#include "runtime.hpp"

namespace stand_in::runtime {
namespace {

int attribute_of(int device, CUdevice_attribute attribute) {
  int value = 0;
  cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

CUresult set_device(int device) {
  CUcontext context = nullptr;
  const CUresult result = primary_context(device, context);
  return result != CUDA_SUCCESS ? result : cuCtxSetCurrent(context);
}

}  // namespace

CUresult initialise() {
  static const CUresult result = [] {
    stand_in_attach_runtime();
    return cuInit(0);
  }();
  return result;
}

CUresult primary_context(int device, CUcontext& context) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, CUcontext>;  // static destructors call in
  CUresult result = initialise();
  const std::lock_guard lock(mutex);
  CUcontext& retained = contexts[device];
  if (result == CUDA_SUCCESS && retained == nullptr) {
    result = cuDeviceGet(&device, device);
    result = result != CUDA_SUCCESS ? result : cuDevicePrimaryCtxRetain(&retained, device);
  }
  context = retained;
  return result;
}

CUresult bind_context() {
  return stand_in_current_device() >= 0 ? initialise() : set_device(0);
}

}  // namespace stand_in::runtime

using namespace stand_in::runtime;

cudaError_t cudaDriverGetVersion(int* version) {
  return note(cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  return without_context(cuGetProcAddress, name, function, static_cast<int>(version), flags,
                         reinterpret_cast<CUdriverProcAddressQueryResult*>(status));
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return without_context(cuDeviceGetCount, count);
}

// Allocators call this for every allocation and are timed over it, so it takes no lock.
cudaError_t cudaGetDevice(int* device) {
  const int current = stand_in_current_device();
  *device = std::max(current, 0);
  return current >= 0 ? cudaSuccess : note(initialise());
}

cudaError_t cudaSetDevice(int device) {
  return note(set_device(device));
}

cudaError_t cudaDeviceSynchronize() {
  return in_context([] { return cuCtxSynchronize(); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return without_context(cuDeviceGetAttribute, value, static_cast<CUdevice_attribute>(attribute),
                         device);
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int capacity, int device) {
  return without_context(cuDeviceGetPCIBusId, id, capacity, device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  cudaDeviceProp& to = *properties = {};
  if (const cudaError_t error = without_context(cuDeviceGet, &device, device)) {
    return error;
  }
  cuDeviceGetName(to.name, sizeof to.name, device);
  to.uuid.bytes[0] = static_cast<char>(device + 1);
  to.major = attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  to.minor = attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  to.multiProcessorCount = attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  to.maxThreadsPerMultiProcessor =
      attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  to.maxThreadsPerBlock = attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  to.sharedMemPerBlock = attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  to.warpSize = attribute_of(device, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  to.canMapHostMemory = attribute_of(device, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY);
  to.unifiedAddressing = attribute_of(device, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
  to.managedMemory = attribute_of(device, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
  std::fill_n(to.maxThreadsDim, 3, to.maxThreadsPerBlock);
  std::fill_n(to.maxGridSize, 3, 65535);
  return note(cuDeviceTotalMem(&to.totalGlobalMem, device));
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return without_context(cuDeviceCanAccessPeer, can, device, peer);
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  CUcontext context = nullptr;
  if (const cudaError_t error = note(primary_context(peer, context))) {
    return error;
  }
  return in_context(cuCtxEnablePeerAccess, context, flags);
}
