// Memory and events that are shared between processes.
#include <bit>

#include "runtime.hpp"

using namespace stand_in::runtime;

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return in_context(cuIpcGetMemHandle, reinterpret_cast<CUipcMemHandle*>(handle),
                    address_of(pointer));
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  return in_context(cuIpcOpenMemHandle, reinterpret_cast<CUdeviceptr*>(pointer),
                    std::bit_cast<CUipcMemHandle>(handle), flags);
}

// PyTorch relies on this to wait, as it does on cudaFree.
cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  stand_in_finish_users(address_of(pointer));
  return in_context(cuIpcCloseMemHandle, address_of(pointer));
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return in_context(cuIpcGetEventHandle, reinterpret_cast<CUipcEventHandle*>(handle), event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return in_context(cuIpcOpenEventHandle, event, std::bit_cast<CUipcEventHandle>(handle));
}
