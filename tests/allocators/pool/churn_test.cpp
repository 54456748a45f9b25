// Work that never repeats must neither waste much nor keep calling the driver.
#include <gtest/gtest.h>

#include "support/pools.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

void churn(Pool& pool, std::vector<Buffer>& live, Random& random, int allocations) {
  for (int i = 0; i < allocations; ++i) {
    Buffer& slot = live[random.below(live.size())];
    slot = {};
    slot = Buffer(pool, random.log_uniform(2 * MiB, 512 * MiB));
  }
}

class RandomSizes : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Seeds, RandomSizes, testing::Range(0, 6));

TEST_P(RandomSizes, StopCallingTheDriver) {
  Pool pool(sim_source());
  Random random(GetParam());
  std::vector<Buffer> live(100);
  churn(pool, live, random, 100'000);
  const std::uint64_t first_half = pool.stats().driver_calls;
  churn(pool, live, random, 100'000);
  EXPECT_LE(pool.stats().driver_calls - first_half, 100'000U / 20);
  EXPECT_LE(overhead(pool), 1.25);
}

struct Decode {
  std::size_t buffers = 0;
  std::size_t bytes_per_token = 0;
  bool frees_late = false;   // the old cache lives until the whole token is done
  bool temporaries = false;  // attention expands each buffer for a moment
};

void decode(Pool& pool, Decode shape, std::size_t prompt) {
  std::vector<Buffer> cache(shape.buffers);
  for (std::size_t tokens = prompt; tokens <= prompt + 400; ++tokens) {
    std::vector<Buffer> old;
    for (Buffer& buffer : cache) {
      Buffer longer(pool, tokens * shape.bytes_per_token);
      buffer.swap(longer);
      if (shape.frees_late) {
        old.push_back(std::move(longer));
      } else if (shape.temporaries) {
        longer = {};
        const Buffer expanded(pool, 4 * tokens * shape.bytes_per_token);
      }
    }
  }
}

class LongDecode : public testing::TestWithParam<std::size_t> {};

INSTANTIATE_TEST_SUITE_P(BytesPerToken, LongDecode,
                         testing::Values(4 * KiB, 16 * KiB, 80 * KiB, 256 * KiB));

TEST_P(LongDecode, MakesFewCallsForEachPage) {
  for (const Decode shape : {Decode{64, GetParam()}, Decode{24, GetParam(), true},
                             Decode{48, GetParam(), false, true}}) {
    Pool pool(sim_source());
    for (const std::size_t prompt : {300, 1200, 50, 700}) {
      decode(pool, shape, prompt);
    }
    const Stats stats = pool.stats();
    EXPECT_LE(overhead(pool), 1.25);
    EXPECT_LE(stats.driver_calls, 15 * stats.peak_reserved_bytes / (2 * MiB));
  }
}

TEST(AfterChurn, RepeatingWorkIsTightAgain) {
  Pool pool(sim_source());
  Random random(1);
  std::vector<Buffer> live(100);
  churn(pool, live, random, 50'000);
  live.clear();
  for (int step = 0; step < 3; ++step) {
    const std::vector<Buffer> kept = make_holes(pool, 20, 500 * MiB);
    for (int layer = 0; layer < 12; ++layer) {
      live.emplace_back(pool, 990 * MiB);
    }
    live.clear();
  }
  EXPECT_LE(pool.stats().peak_reserved_bytes, tight_bound(pool.stats().peak_live_bytes));
}

}  // namespace
}  // namespace tenure::test
