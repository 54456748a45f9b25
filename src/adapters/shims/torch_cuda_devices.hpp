// How the CUDA shim reaches libtenure's devices and blocks, with PyTorch's types and errors.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <atomic>
#include <optional>
#include <string>
#include <utility>

#include "adapters/torch_cuda_api.hpp"

namespace tenure::adapters {

// From PyTorch 2.11 on, some of the first one's types are in the second.
using namespace c10::cuda::CUDACachingAllocator;
using namespace c10::CachingDeviceAllocator;
using c10::DeviceIndex;

inline std::atomic<int> device_count = 0;  // until PyTorch starts CUDA

[[noreturn, gnu::cold]] inline void throw_as_torchs(const Error& error) {
  C10_THROW_ERROR(Error, std::string("Tenure: ") + error.what());
}

template <typename Action>
auto with_torch_errors(Action action) -> decltype(action()) {
  try {
    return action();
  } catch (const Error& error) {
    throw_as_torchs(error);
  }
}

inline DeviceIndex current_device() {
  DeviceIndex device = 0;
  if (const cudaError_t error = c10::cuda::GetDevice(&device); error != cudaSuccess) [[unlikely]] {
    C10_CUDA_CHECK(error);
  }
  return device;
}

// The id of the default stream is 0, and that of an external stream is its handle.
inline TorchStream current_stream(int device) {
  const auto current = c10::cuda::getCurrentCUDAStream(static_cast<DeviceIndex>(device));
  if (current.id() == 0) {
    return {};
  }
  void* const handle = current.stream();
  return {handle, current.id() != reinterpret_cast<c10::StreamId>(handle)};
}

inline DeviceIndex checked(DeviceIndex device) {
  TORCH_CHECK(device >= 0 && device < device_count, "Invalid device argument ", int{device},
              ": did you call init?");
  return device;
}

inline TorchCudaDevice* find_device(DeviceIndex device) {
  return tenure_adapters_torch_cuda_device(device, false);
}
inline TorchCudaDevice& open_device(DeviceIndex device) {
  return *tenure_adapters_torch_cuda_device(device, true);
}

template <typename Result, typename... Parameters, typename... Arguments>
Result call(DeviceIndex device, Result (TorchCudaDevice::*method)(Parameters...),
            Arguments&&... arguments) {
  return with_torch_errors([&] {
    return (open_device(checked(device)).*method)(std::forward<Arguments>(arguments)...);
  });
}

template <typename Result, typename... Parameters, typename... Arguments>
Result call_if_open(DeviceIndex device, Result (TorchCudaDevice::*method)(Parameters...),
                    Arguments&&... arguments) {
  return find_device(device) != nullptr
             ? call(device, method, std::forward<Arguments>(arguments)...)
             : Result();
}

inline std::optional<std::pair<DeviceIndex, TorchBlockInfo>> try_locate(const void* pointer) {
  for (DeviceIndex device = 0; device < device_count; ++device) {
    if (auto block = call_if_open(device, &TorchCudaDevice::find_block, pointer)) {
      return {{device, std::move(*block)}};
    }
  }
  return std::nullopt;
}

inline std::pair<DeviceIndex, TorchBlockInfo> locate(const void* pointer) {
  const auto found = try_locate(pointer);
  TORCH_CHECK(found.has_value(), "invalid device pointer: ", pointer);
  return *found;
}

// The GPU trace is for `torch.cuda._sanitizer`.
inline void* trace_allocation(void* pointer) {
  if (const c10::impl::PyInterpreter* const trace = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*trace)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
  }
  return pointer;
}

inline bool try_free(void* pointer) {
  if (const c10::impl::PyInterpreter* const trace = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*trace)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
  }
  return tenure_adapters_torch_cuda_free(pointer);
}

inline void delete_block(void* pointer) {
  try_free(pointer);
}

inline c10::DataPtr own(void* pointer, DeviceIndex device) {
  return {pointer, pointer, &delete_block, c10::Device(c10::kCUDA, device)};
}

inline c10::DataPtr allocate_at(DeviceIndex device, const TorchBlockInfo& block) {
  return own(trace_allocation(call(device, &TorchCudaDevice::allocate_at, block.pointer,
                                   block.requested, block.stream)),
             device);
}

}  // namespace tenure::adapters
