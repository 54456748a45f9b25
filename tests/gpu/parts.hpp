// The parts of the program that runs on a real GPU. Each prints what it finds, and throws if it
// fails.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace tenure::test {

inline void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

void run_checks(cudaStream_t first, cudaStream_t second);
void run_timings(cudaStream_t stream);

}  // namespace tenure::test
