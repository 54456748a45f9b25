#include <array>
#include <cstdio>

#include "parts.hpp"
#include "tenure/cuda.hpp"

int main() {
  using namespace tenure::test;
  try {
    std::printf("%s\n", tenure::cuda_devices().at(0).name.c_str());
    std::array<cudaStream_t, 2> streams{};
    for (cudaStream_t& stream : streams) {
      check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
    run_checks(streams[0], streams[1]);
    run_timings(streams[0]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tenure_gpu: %s\n", error.what());
    return 1;
  }
}
