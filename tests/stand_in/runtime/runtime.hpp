// What every function of the stand-in runtime is made of. Each calls the stand-in driver, so that
// the driver's rules, counts and injected faults apply. To add one, define it in any file here.
//
// The runtime's handles, flags and error codes have the values of the driver's.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "../control.h"

namespace stand_in::runtime {

// Keeps a failure for cudaGetLastError, and returns it as the runtime's code.
cudaError_t note(int result);

// Initialises the driver, once.
CUresult initialise();

// The device's primary context, which the runtime retains on first use and never releases.
CUresult primary_context(int device, CUcontext& context);

// Makes device 0 current, unless the thread has a context.
CUresult bind_context();

// Calls a driver function that needs no context.
template <class Function, class... Arguments>
cudaError_t without_context(Function function, Arguments... arguments) {
  const CUresult result = initialise();
  return note(result != CUDA_SUCCESS ? result : function(arguments...));
}

// Calls a driver function in the thread's context.
template <class Function, class... Arguments>
cudaError_t in_context(Function function, Arguments... arguments) {
  const CUresult result = bind_context();
  return note(result != CUDA_SUCCESS ? result : function(arguments...));
}

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace stand_in::runtime
