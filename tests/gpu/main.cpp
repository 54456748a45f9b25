// On a real GPU: kernels write and read through the pool's stitched views, and allocation is timed
// beside the CUDA runtime's own.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "../support/random.hpp"
#include "kernels.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// The host never waits, so a missing wait in the pool or a page mapped twice shows as a wrong word.
void check_stitched_views(cudaStream_t first, cudaStream_t second) {
  const Storage wrong = cuda_source()->allocate(sizeof(unsigned));
  fill(wrong, 0);
  synchronize(wrong.place());

  Pool pool(cuda_source(), {.limit = 2 * GiB});
  pool.register_stream(Stream::from_pointer(first));
  Random random(1);
  std::vector<std::pair<Buffer, std::uint32_t>> live;
  for (std::uint32_t seed = 0; seed < 4000; ++seed) {
    cudaStream_t stream = random.one_in(2) ? first : second;
    Buffer buffer(pool, random.log_uniform(256 * KiB, 64 * MiB), Stream::from_pointer(stream));
    write_pattern(buffer.pointer(), buffer.size(), seed, stream);
    live.emplace_back(std::move(buffer), seed);
    if (live.size() > 24) {
      const auto [old, old_seed] = random.remove_one(live);
      delay(reinterpret_cast<cudaStream_t>(old.stream().handle));
      count_differences(old.pointer(), old.size(), old_seed,
                        reinterpret_cast<unsigned*>(wrong.address()),
                        reinterpret_cast<cudaStream_t>(old.stream().handle));
    }
    if (random.one_in(500)) {
      pool.trim();
    }
  }
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  unsigned count = 0;
  copy(Region{{}, reinterpret_cast<Address>(&count), sizeof count}, wrong);
  const unsigned long long stitched = pool.pool_stats().stitched_allocations;
  std::printf("kernels on two streams: %llu stitched blocks, %u wrong words\n", stitched, count);
  if (count != 0 || stitched == 0) {
    throw std::runtime_error("the check of stitched views failed");
  }
}

// Nanoseconds for one allocation and one free: the fastest of five rounds, the first being cold.
template <typename Allocate, typename Free>
double time_churn(std::size_t live, std::size_t least, std::size_t most, Allocate allocate,
                  Free free) {
  constexpr std::size_t steps = 2000;
  Random random(1);
  std::vector<decltype(allocate(1))> blocks(live);
  std::generate(blocks.begin(), blocks.end(),
                [&] { return allocate(random.log_uniform(least, most)); });
  std::chrono::duration<double, std::nano> best = std::chrono::hours(1);
  for (int round = 0; round < 5; ++round) {
    std::vector<std::pair<std::size_t, std::size_t>> plan(steps);
    std::generate(plan.begin(), plan.end(),
                  [&] { return std::pair(random.below(live), random.log_uniform(least, most)); });
    const auto start = std::chrono::steady_clock::now();
    for (const auto& [victim, size] : plan) {
      free(blocks[victim]);
      blocks[victim] = allocate(size);
    }
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  std::for_each(blocks.begin(), blocks.end(), free);
  check(cudaDeviceSynchronize());
  return best.count() / steps;
}

template <typename Allocate, typename Free>
void print_times(const char* name, Allocate allocate, Free free) {
  std::printf("%-34s%12.0f%12.0f\n", name, time_churn(1, 4096, 4096, allocate, free),
              time_churn(1000, 256, 16 * MiB, allocate, free));
}

void time_allocators(cudaStream_t raw) {
  std::printf("\nNanoseconds for one allocation and one free\n\n%46s%12s\n", "hot", "churn 1k");
  void* pointer = nullptr;
  print_times(
      "cudaMalloc", [&](std::size_t size) { return check(cudaMalloc(&pointer, size)), pointer; },
      [](void* block) { check(cudaFree(block)); });

  // By default the runtime's pool gives its memory back at each synchronisation.
  cudaMemPool_t theirs = nullptr;
  std::uint64_t keep = unlimited;
  check(cudaDeviceGetDefaultMemPool(&theirs, 0));
  check(cudaMemPoolSetAttribute(theirs, cudaMemPoolAttrReleaseThreshold, &keep));
  print_times(
      "cudaMallocAsync",
      [&](std::size_t size) { return check(cudaMallocAsync(&pointer, size, raw)), pointer; },
      [&](void* block) { check(cudaFreeAsync(block, raw)); });
  check(cudaMemPoolTrimTo(theirs, 0));

  for (const bool registered : {false, true}) {
    const Stream stream = Stream::from_pointer(raw);
    Pool pool(cuda_source());
    if (registered) {
      pool.register_stream(stream);
    }
    print_times(
        registered ? "pool(cuda:0), registered stream" : "pool(cuda:0)",
        [&](std::size_t size) { return pool.allocate(size, stream); },
        [&](Block block) { pool.free(block, stream); });
  }
}

}  // namespace
}  // namespace tenure::test

int main() {
  using namespace tenure::test;
  try {
    std::printf("%s\n", tenure::cuda_devices().at(0).name.c_str());
    cudaStream_t first = make_stream();
    check_stitched_views(first, make_stream());
    time_allocators(first);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tenure_gpu: %s\n", error.what());
    return 1;
  }
}
