// Kernel launches, and the calls that nvcc generates, which crt/host_runtime.h declares. No module
// is ever loaded, and a kernel's handle is the address of its host function.
#include "fill_kernels.hpp"
#include "runtime.hpp"

using namespace stand_in::runtime;

namespace {

// What stands between the angle brackets of the launch that the thread is making.
thread_local cudaLaunchConfig_t pending_launch;

}  // namespace

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  if (const auto fill = fill_of(function, arguments)) {
    return cudaMemsetAsync(fill->address, fill->byte, fill->size, stream);
  }
  return in_context(cuLaunchKernel, static_cast<CUfunction>(const_cast<void*>(function)), grid.x,
                    grid.y, grid.z, block.x, block.y, block.z, static_cast<unsigned>(shared_bytes),
                    stream, arguments, nullptr);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* function,
                                void** arguments) {
  return cudaLaunchKernel(function, launch->gridDim, launch->blockDim, arguments,
                          launch->dynamicSmemBytes, launch->stream);
}

extern "C" {

void** __cudaRegisterFatBinary(void* binary) {
  return static_cast<void**>(binary);
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void**, const char* function, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  note_kernel(function, name);
}

char __cudaInitModule(void**) {
  return 1;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  pending_launch = {grid, block, shared_bytes, stream, nullptr, 0};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  *grid = pending_launch.gridDim;
  *block = pending_launch.blockDim;
  *shared_bytes = pending_launch.dynamicSmemBytes;
  *static_cast<cudaStream_t*>(stream) = pending_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(function));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
