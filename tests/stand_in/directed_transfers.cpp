// The copies that name their direction, and the synchronous fill. With unified addressing they are
// the general ones, so they are counted under those names.
#include "call.hpp"

namespace stand_in {
namespace {

CUdeviceptr unified(const void* host) {
  return reinterpret_cast<CUdeviceptr>(host);
}

CUresult then_synchronize(CUresult result) {
  return result != CUDA_SUCCESS ? result : cuStreamSynchronize(nullptr);
}

}  // namespace

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return cuMemcpyAsync(to, unified(from), size, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyAsync(unified(to), from, size, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyAsync(to, from, size, stream);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  return then_synchronize(cuMemcpyHtoDAsync_v2(to, from, size, nullptr));
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  return then_synchronize(cuMemcpyDtoHAsync_v2(to, from, size, nullptr));
}

// The host waits neither for a copy within device memory, nor for a fill of it.
CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyAsync(to, from, size, nullptr);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t size) {
  return cuMemsetD8Async(to, value, size, nullptr);
}

}  // namespace stand_in
