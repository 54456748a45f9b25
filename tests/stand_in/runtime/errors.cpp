// The thread's last error, and the names of errors.
#include <utility>

#include "runtime.hpp"

namespace stand_in::runtime {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

cudaError_t note(int result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) {
    last_error = error;
  }
  return error;
}

}  // namespace stand_in::runtime

using namespace stand_in::runtime;

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}

const char* cudaGetErrorName(cudaError_t error) {
#define X(name) {name, #name},
  static constexpr std::pair<cudaError_t, const char*> names[] = {X(cudaSuccess)
#include "errors.inc"
  };
#undef X
  for (const auto& [code, name] : names) {
    if (code == error) {
      return name;
    }
  }
  return "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
  return cudaGetErrorName(error);
}
