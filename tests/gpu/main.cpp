#include <array>
#include <cstdio>
#include <string_view>

#include "parts.hpp"
#include "tenure/cuda.hpp"

// With `checks` or `timings` as its argument, it runs only those.
int main(int count, char** arguments) {
  using namespace tenure::test;
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  const std::string_view only = count > 1 ? arguments[1] : "";
  try {
    std::printf("%s\n", tenure::cuda_devices().at(0).name.c_str());
    std::array<cudaStream_t, 2> streams{};
    for (cudaStream_t& stream : streams) {
      check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
    if (only != "timings") {
      run_checks(streams[0], streams[1]);
    }
    if (only != "checks") {
      run_timings(streams[0]);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tenure_gpu: %s\n", error.what());
    return 1;
  }
}
