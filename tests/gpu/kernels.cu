#include "kernels.hpp"

namespace tenure::test {
namespace {

constexpr unsigned blocks = 1024;
constexpr unsigned threads = 256;

__device__ std::uint32_t word_at(std::size_t index, std::uint32_t seed) {
  return static_cast<std::uint32_t>(index) * 2654435761U + seed;
}

__global__ void write_words(std::uint32_t* words, std::size_t size, std::uint32_t seed) {
  for (std::size_t i = blockIdx.x * threads + threadIdx.x; i < size; i += blocks * threads) {
    words[i] = word_at(i, seed);
  }
}

__global__ void compare_words(const std::uint32_t* words, std::size_t size, std::uint32_t seed,
                              unsigned* count) {
  for (std::size_t i = blockIdx.x * threads + threadIdx.x; i < size; i += blocks * threads) {
    if (words[i] != word_at(i, seed)) {
      atomicAdd(count, 1U);
    }
  }
}

__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

}  // namespace

void delay(cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(1'500'000);
}

void write_pattern(void* memory, std::size_t size, std::uint32_t seed, cudaStream_t stream) {
  write_words<<<blocks, threads, 0, stream>>>(static_cast<std::uint32_t*>(memory), size / 4, seed);
}

void count_differences(const void* memory, std::size_t size, std::uint32_t seed, unsigned* count,
                       cudaStream_t stream) {
  compare_words<<<blocks, threads, 0, stream>>>(static_cast<const std::uint32_t*>(memory), size / 4,
                                                seed, count);
}

}  // namespace tenure::test
