// Kernels write and read the pool's memory, while the host runs ahead of them.
#include <cstdio>
#include <string>
#include <vector>

#include "../support/random.hpp"
#include "kernels.hpp"
#include "parts.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

class WrongWords {
 public:
  WrongWords() {
    fill(counter_, 0);
    synchronize(counter_.place());
  }

  void count(const Region& region, std::uint32_t seed, cudaStream_t stream) const {
    count_differences(reinterpret_cast<void*>(region.address), region.size, seed,
                      reinterpret_cast<unsigned*>(counter_.address()), stream);
  }

  unsigned total() const {
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    unsigned words = 0;
    copy(Region{{}, reinterpret_cast<Address>(&words), sizeof words}, counter_);
    return words;
  }

  // `cases` is how often the check met what it is about.
  void expect_none(const std::string& name, unsigned long long cases) const {
    std::printf("%s: %llu times, %u wrong words\n", name.c_str(), cases, total());
    if (total() != 0 || cases == 0) {
      throw std::runtime_error("the check of " + name + " failed");
    }
  }

 private:
  Storage counter_ = cuda_source()->allocate(sizeof(unsigned));
};

// The host never waits, so a missing wait in the pool or a page mapped twice shows as a wrong word.
void check_stitched_views(cudaStream_t first, cudaStream_t second) {
  const WrongWords wrong;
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
      wrong.count(old.region(), old_seed, reinterpret_cast<cudaStream_t>(old.stream().handle));
    }
    if (random.one_in(500)) {
      pool.trim();
    }
  }
  wrong.expect_none("stitched views on two streams", pool.pool_stats().stitched_allocations);
}

// Each block is written on one stream and read late on another, in a pool with room for four.
void hand_over_blocks(const WrongWords& wrong, Pool& pool, cudaStream_t first, cudaStream_t second,
                      bool tell_the_pool) {
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    const Block block = pool.allocate(16 * MiB, Stream::from_pointer(first));
    write_pattern(reinterpret_cast<void*>(block.address), 16 * MiB, seed, first);
    Fence::record(pool.place(), Stream::from_pointer(first))
        .hold(pool.place(), Stream::from_pointer(second));
    delay(second);
    wrong.count({pool.place(), block.address, 16 * MiB}, seed, second);
    if (tell_the_pool) {
      pool.mark_used(block, Stream::from_pointer(second));
    }
    pool.free(block, Stream::from_pointer(first));
  }
}

void check_second_stream(cudaStream_t first, cudaStream_t second) {
  Pool pool(cuda_source(), {.limit = 64 * MiB});
  const WrongWords careless;
  hand_over_blocks(careless, pool, first, second, false);
  if (careless.total() == 0) {
    throw std::runtime_error("a race made on purpose went unseen, so these checks show nothing");
  }
  const WrongWords wrong;
  hand_over_blocks(wrong, pool, first, second, true);
  wrong.expect_none("waits for a second stream", pool.pool_stats().stream_waits);
}

// The graph's scratch space must stay its own while the pool is used and trimmed around it.
void check_graph(cudaStream_t first, cudaStream_t second) {
  const WrongWords wrong;
  const auto pool = std::make_shared<Pool>(cuda_source());
  GraphMemory memory(pool);
  cudaGraph_t graph = nullptr;
  {
    const GraphCapture capture(memory, Stream::from_pointer(first));
    check(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    for (std::uint32_t seed = 1; seed <= 3; ++seed) {
      const Buffer scratch(*pool, seed * 9 * MiB, Stream::from_pointer(first));
      write_pattern(scratch.pointer(), scratch.size(), seed, first);
      delay(first);
      wrong.count(scratch.region(), seed, first);
    }
    check(cudaStreamEndCapture(first, &graph));
  }
  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiate(&runnable, graph));
  constexpr std::uint32_t launches = 50;
  for (std::uint32_t seed = 100; seed < 100 + launches; ++seed) {
    check(cudaGraphLaunch(runnable, first));
    const Buffer bystander(*pool, 20 * MiB, Stream::from_pointer(second));
    write_pattern(bystander.pointer(), bystander.size(), seed, second);
    delay(second);
    wrong.count(bystander.region(), seed, second);
    pool->trim();
  }
  wrong.expect_none("a graph beside other work", launches);
  check(cudaGraphExecDestroy(runnable));
  check(cudaGraphDestroy(graph));
}

std::size_t free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

// The driver must really get the memory back, and the bytes must return to the same addresses.
void check_pause(cudaStream_t stream) {
  const WrongWords wrong;
  Pool pool(cuda_source());
  const TagScope tag("weights");
  const Buffer weights(pool, 256 * MiB, Stream::from_pointer(stream));
  unsigned returned = 0;
  for (std::uint32_t seed = 0; seed < 3; ++seed) {
    delay(stream);
    write_pattern(weights.pointer(), weights.size(), seed, stream);
    const std::size_t before = free_device_bytes();
    pool.pause("weights", PauseMode::save);
    returned += free_device_bytes() >= before + 250 * MiB ? 1 : 0;
    pool.resume("weights");
    wrong.count(weights.region(), seed, stream);
  }
  wrong.expect_none("pausing", returned);
}

void check_growing(cudaStream_t stream) {
  const WrongWords wrong;
  GrowingBuffer buffer(std::make_shared<Pool>(cuda_source()), GiB);
  constexpr std::size_t step = 3 * MiB;
  constexpr std::uint32_t steps = 100;
  for (std::uint32_t i = 0; i < steps; ++i) {
    buffer.resize((i + 1) * step, Stream::from_pointer(stream));
    write_pattern(reinterpret_cast<void*>(buffer.address() + i * step), step, i, stream);
  }
  for (std::uint32_t i = steps; i-- > 0;) {
    delay(stream);
    wrong.count(buffer.region().subregion(i * step, step), i, stream);
    buffer.resize(i * step, Stream::from_pointer(stream));
  }
  wrong.expect_none("growing and shrinking in place", steps);
}

}  // namespace

void run_checks(cudaStream_t first, cudaStream_t second) {
  check_stitched_views(first, second);
  check_second_stream(first, second);
  check_graph(first, second);
  check_pause(first);
  check_growing(first);
}

}  // namespace tenure::test
