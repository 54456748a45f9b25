// A confined pool gives freed bytes only to their own stream, as PyTorch's allocator does.
#include <array>
#include <optional>

#include "support/cuda.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

constexpr Place confined_place{Kind::cuda};

// As FSDP2 does: the owner's later work follows the user's, and the pool is told of neither.
void use_unannounced(const Buffer& buffer, Stream user) {
  Fence::record(confined_place, buffer.stream()).hold(confined_place, user);
  fill(buffer.region(), 1, user);
}

class ConfinedPool : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { NEEDS_STAND_IN(); }
};

// The stand-in reports a write or an unmapping that is not ordered after the unannounced work.
TEST_P(ConfinedPool, KeepsBytesFromOtherStreamsOnEveryPath) {
  for (const bool registered : {false, true}) {
    const std::array<TestStream, 3> owners;
    const std::array<TestStream, 3> users;  // one for each owner
    const TestStream marked;
    const std::shared_ptr<Pool> pool = as_pool(open_allocator(GetParam()));
    pool->confine_to_streams();
    for (const Stream owner : std::span(owners).first(registered ? 3 : 0)) {
      pool->register_stream(owner);
    }
    Random random(7);
    std::vector<std::pair<Block, std::size_t>> blocks;
    for (int step = 0; step < 500; ++step) {
      if (blocks.size() < 6) {
        const std::size_t number = random.below(3);
        const TagScope tag(random.one_in(8) ? "noted" : "");
        Buffer buffer(*pool, random.log_uniform(512, 6 * MiB), owners.at(number));
        Fence::record(confined_place, users.at(number)).hold(confined_place, buffer.stream());
        fill(buffer.region(), 2, buffer.stream());
        const bool marks = random.one_in(5);
        use_unannounced(buffer, marks ? marked : users.at(number));
        blocks.emplace_back(buffer.release(), number);
        if (marks) {
          pool->mark_used(blocks.back().first, marked);
        }
      } else {
        const auto [block, number] = random.remove_one(blocks);
        synchronize(confined_place, owners.at(number));
        pool->free(block, owners.at(number));
      }
      if (random.one_in(100)) {
        pool->trim();
        pool->check();
      }
    }
    EXPECT_STREQ(STAND_IN(take_violations)(), "");
    EXPECT_EQ(pool->pool_stats().stream_waits, 0U);
  }
}

INSTANTIATE_TEST_SUITE_P(Specs, ConfinedPool,
                         testing::Values("pool(cuda:0)", "pool(cuda:0, limit=48MiB)",
                                         "pool(cuda:0, lanes=on)", "pool(cuda:0, slack=0)",
                                         "pool(cuda:0, stitching=off, limit=56MiB)",
                                         "pool(cuda:0(virtual_memory=off), limit=64MiB)"));

TEST(Confinement, AWarmStepOnSeveralStreamsCallsNoDriverAndNeverWaits) {
  NEEDS_STAND_IN();
  const std::array<TestStream, 3> streams;
  Pool pool(cuda_source(), {.confine = true});
  for (const Stream stream : streams) {
    pool.register_stream(stream);
  }
  std::array<std::size_t, 3> peaks{};
  for (int step = 0; step < 8; ++step) {
    STAND_IN(reset_counts)();
    Random random(3);
    std::array<std::vector<Buffer>, 3> live;
    for (int i = 0; i < 1500; ++i) {
      const std::size_t number = random.below(3);
      std::vector<Buffer>& own = live.at(number);
      if (own.size() > 30 || (!own.empty() && random.below(100) < 45)) {
        random.remove_one(own);
        continue;
      }
      own.emplace_back(pool, random.log_uniform(512, 64 * MiB), streams.at(number));
      std::size_t total = 0;
      for (const Buffer& buffer : own) {
        total += buffer.size();
      }
      peaks.at(number) = std::max(peaks.at(number), total);
    }
  }
  EXPECT_EQ(STAND_IN(calls)(), 0U);
  EXPECT_EQ(pool.pool_stats().host_waits, 0U);
  const std::size_t apart = peaks[0] + peaks[1] + peaks[2];  // the least that PyTorch could hold
  EXPECT_LT(pool.stats().peak_reserved_bytes, apart + apart / 10);
}

TEST(Confinement, StreamsThatComeAndGoShareTheirMemory) {
  NEEDS_STAND_IN();
  Pool pool(cuda_source(), {.confine = true});
  for (int round = 0; round < 40; ++round) {
    const TestStream stream;
    fill(Buffer(pool, 8 * MiB, stream).region(), 1, stream);
    if (round % 2 == 0) {
      STAND_IN(run_all)();
    }
  }
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 16 * MiB);
}

TEST(Confinement, KeptViewsStayBounded) {
  NEEDS_STAND_IN();
  Pool pool(cuda_source(), {.limit = 40 * MiB, .confine = true});
  Random random(5);
  std::vector<Buffer> live;
  std::size_t most = 0;
  for (int step = 0; step < 4000; ++step) {
    const std::size_t size = 2 * MiB * (1 + random.below(4));
    while (pool.stats().live_bytes + size > 40 * MiB) {
      random.remove_one(live);
    }
    live.emplace_back(pool, size);
    most = std::max(most, pool.pool_stats().view_bytes);
  }
  EXPECT_GT(most, 30 * (40 * MiB));
  EXPECT_LT(most, 33 * (40 * MiB));
  EXPECT_LT(pool.pool_stats().host_waits, 40U);
}

TEST(Confinement, AGraphsOutputOutlivesItsMemoryAndItsLastUse) {
  NEEDS_STAND_IN();
  const TestStream captured;
  const TestStream user;
  const auto pool = std::make_shared<Pool>(cuda_source(), PoolOptions{.confine = true});
  std::optional<GraphMemory> memory(pool);
  Buffer output;
  {
    const GraphCapture capture(*memory, captured);
    output = Buffer(*pool, 4 * MiB, captured);
  }
  memory.reset();
  use_unannounced(output, user);
  output = {};
  fill(Buffer(*pool, 4 * MiB).region(), 2);
  pool->trim();
  EXPECT_EQ(pool->stats().reserved_bytes, 0U);
  EXPECT_STREQ(STAND_IN(take_violations)(), "");
}

TEST(Confinement, AWaitForTheDeviceSparesACaptureOnARegisteredStream) {
  NEEDS_STAND_IN();
  const TestStream stream;
  Pool pool(cuda_source(), {.limit = 4 * MiB, .confine = true});
  pool.register_stream(stream);
  pool.free(pool.allocate(4 * MiB, stream), stream);
  const CurrentDevice device(0);
  stand_in::CUgraph graph = nullptr;
  ASSERT_EQ(CU(cuStreamBeginCapture_v2)(stream.raw(), 0), 0);
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_FALSE(pool.try_allocate(4 * MiB));
  EXPECT_EQ(CU(cuStreamEndCapture)(stream.raw(), &graph), 0);
  CU(cuGraphDestroy)(graph);
  EXPECT_EQ(pool.trim(), 4 * MiB);
}

}  // namespace
}  // namespace tenure::test
