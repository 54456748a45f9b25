// The pool's stream rules. The stand-in runs work as late as it may, and fails a test in which two
// accesses have no order between them, so each of these fails if a wait is missing.
#include <cstring>

#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/pools.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

// The parameter says whether the streams are registered.
class PoolOnStreams : public testing::TestWithParam<bool> {
 protected:
  PoolOnStreams() {
    if (GetParam()) {
      pool.register_stream(first);
      pool.register_stream(second);
    }
  }

  TestStream first;
  TestStream second;
  Pool pool{cuda_source()};
};

INSTANTIATE_TEST_SUITE_P(Registered, PoolOnStreams, testing::Bool());

TEST_P(PoolOnStreams, MakesAnotherStreamWaitOnTheDevice) {
  const Storage saved = cuda_source()->allocate(4096);
  Buffer old(pool, 16 * MiB, first);
  const Address address = old.address();
  fill(old.region(), 'a', first);
  copy(saved, old.region().subregion(0, 4096), first);
  old = {};
  const Buffer next(pool, 16 * MiB, second);
  EXPECT_EQ(next.address(), address);
  if (on_stand_in()) {
    EXPECT_EQ(STAND_IN(pending_work)(first.raw()), 2U) << "the host waited";
  }
  fill(next.region(), 'b', second);
  EXPECT_EQ(first_byte(next.region(), second), 'b');
  EXPECT_EQ(contents(saved, first), std::string(4096, 'a'));
}

TEST_P(PoolOnStreams, KeepsOrderThroughViewsAndTrims) {
  Random random(1);
  std::vector<std::pair<Buffer, char>> live;
  for (int step = 0; step < 400; ++step) {
    const Stream stream = std::array<Stream, 3>{first, second, Stream{}}[random.below(3)];
    Buffer buffer(pool, random.log_uniform(MiB, 30 * MiB), stream);
    const auto mark = static_cast<char>('a' + step % 26);
    fill(buffer.region(), mark, stream);
    live.emplace_back(std::move(buffer), mark);
    if (live.size() > 12) {
      const auto [old, old_mark] = random.remove_one(live);
      if (random.one_in(8)) {
        EXPECT_EQ(contents(old.region().subregion(old.size() - 1, 1), old.stream())[0], old_mark);
      }
    }
    if (random.one_in(50)) {
      pool.trim();
    }
  }
  EXPECT_GT(pool.pool_stats().stitched_allocations, 10U);
  pool.check();
}

TEST_P(PoolOnStreams, WaitsForLiveBlocksWhenDestroyed) {
  NEEDS_STAND_IN();
  {
    Pool brief(cuda_source());
    fill(Region{brief.place(), brief.allocate(MiB, first).address, MiB}, 1, first);
  }
  EXPECT_EQ(STAND_IN(pending_work)(first.raw()), 0U);
}

TEST_P(PoolOnStreams, WaitsForFreedBlocksWhenDestroyed) {
  NEEDS_STAND_IN();
  {
    Pool brief(cuda_source());
    use_and_free(brief, MiB, GetParam() ? Stream{} : first);
    use_and_free(brief, MiB, second);
  }
  EXPECT_EQ(STAND_IN(pending_work)(second.raw()), 0U);
}

TEST(PoolOnCuda, CallsNoDriverOnceWarmOnOneRegisteredStream) {
  NEEDS_STAND_IN();
  const TestStream stream;
  Pool pool(cuda_source());
  pool.register_stream(stream);
  pool.free(pool.allocate(MiB, stream), stream);
  const std::uint64_t calls = STAND_IN(calls)();
  for (int i = 0; i < 10; ++i) {
    pool.free(pool.allocate(MiB, stream), stream);
  }
  EXPECT_EQ(STAND_IN(calls)(), calls);
}

TEST(PoolOnCuda, TellsANewStreamFromADestroyedOneWithItsHandle) {
  NEEDS_STAND_IN();
  for (const bool registered : {false, true}) {
    Pool pool(cuda_source());
    std::vector<Stream> handles;
    std::vector<Address> addresses;
    for (const std::size_t size : {MiB, MiB, 32 * MiB}) {
      const TestStream stream;
      if (registered) {
        pool.register_stream(stream);
      }
      handles.push_back(stream);
      addresses.push_back(use_and_free(pool, size, stream));
      if (registered) {
        pool.retire_stream(stream);
      }
    }
    ASSERT_EQ(handles[0], handles[1]);
    EXPECT_NE(addresses[0], addresses[1]);
    EXPECT_EQ(pool.pool_stats().stream_waits, 0U);
    use_and_free(pool, 34 * MiB, {});
    EXPECT_EQ(pool.pool_stats().stream_waits, 3U);
  }
}

TEST(PoolOnCuda, WaitsOnTheOwningDeviceBeforeItUnmaps) {
  NEEDS_TWO_DEVICES();
  Pool pool(cuda_source({.device = 1}));
  {
    const Buffer buffer(pool, 8 * MiB);
    fill(buffer.region(), 1);
  }
  const CurrentDevice other(0);
  EXPECT_EQ(pool.trim(), 8 * MiB);
}

TEST(PoolOnCuda, CountsCallsAsTheDriverAndTheSimulationDo) {
  const auto exercise = [](Pool& pool) {
    const std::vector<Buffer> kept = make_holes(pool, 3, 21 * MiB);
    pool.free(pool.allocate(70 * MiB));
    pool.trim(80 * MiB);
    return pool.stats();
  };
  Pool real(cuda_source());
  Pool simulated(sim_source());
  const Stats stats = exercise(real);
  EXPECT_EQ(stats, exercise(simulated));
  if (on_stand_in()) {
    EXPECT_EQ(stats.driver_calls, STAND_IN(memory_calls)());
    EXPECT_EQ(stats.reserved_bytes, STAND_IN(physical_bytes)(0));
  }
}

TEST(PoolOnCuda, LeavesACaptureWhole) {
  const TestStream capturing;
  const TestStream other;
  Pool pool(cuda_source());
  Buffer early(pool, 2 * MiB, capturing);
  const CurrentDevice device(0);
  ASSERT_EQ(CU(cuStreamBeginCapture_v2)(capturing.raw(), {}), 0);
  EXPECT_THAT([&] { Buffer(pool, 1, capturing); },
              fails_with(ErrorCode::operation_failed, "capturing a graph"));
  const Buffer grown(pool, 10 * MiB, other);
  early = {};
  EXPECT_EQ(pool.trim(), 0U);
  stand_in::CUgraph graph = nullptr;
  ASSERT_EQ(CU(cuStreamEndCapture)(capturing.raw(), &graph), 0);
  EXPECT_EQ(CU(cuGraphDestroy)(graph), 0);
}

TEST(PoolOnCuda, KeepsWhatItCannotWaitForDuringACapture) {
  const TestStream stream;
  const TestStream other;
  Pool pool(cuda_source());
  pool.register_stream(stream);
  use_and_free(pool, 32 * MiB, stream);
  const CurrentDevice device(0);
  ASSERT_EQ(CU(cuStreamBeginCapture_v2)(stream.raw(), {}), 0);
  EXPECT_EQ(pool.trim(), 0U);
  use_and_free(pool, 32 * MiB, other);
  stand_in::CUgraph graph = nullptr;
  ASSERT_EQ(CU(cuStreamEndCapture)(stream.raw(), &graph), 0);
  EXPECT_EQ(CU(cuGraphDestroy)(graph), 0);
  EXPECT_EQ(pool.trim(), 64 * MiB);
}

TEST(PoolOnPinned, KeepsABlockFromTheHostWhileACopyReadsIt) {
  const TestStream stream;
  const Storage device = cuda_source()->allocate(MiB);
  for (const std::size_t limit : {unlimited, MiB}) {
    Pool pool(pinned_source(), {.limit = limit});
    for (const char mark : {'a', 'b'}) {
      const Buffer buffer(pool, MiB, stream);
      std::memset(buffer.pointer(), mark, MiB);
      if (mark == 'a') {
        copy(device, buffer.region(), stream);
      }
    }
    EXPECT_EQ(contents(device, stream), std::string(MiB, 'a'));
    pool.check();
  }
}

TEST(PoolOnPinned, CountsAndUsesTheRestOfALastPage) {
  const auto source = pinned_source();
  Pool pool(source, {.limit = MiB});
  const Buffer most(pool, MiB - 1024);
  EXPECT_EQ(pool.stats().reserved_bytes, source->meter().used());
  const Buffer rest(pool, 1024);
  EXPECT_EQ(source->meter().used(), MiB);
}

TEST(PoolOnPinned, DoesNotGrowWithoutEndBehindASlowStream) {
  const TestStream stream;
  const Storage device = cuda_source()->allocate(4096);
  Pool pool(pinned_source());
  for (int i = 0; i < 200; ++i) {
    const Buffer buffer(pool, 4 * MiB, stream);
    copy(device, buffer.region().subregion(0, 4096), stream);
  }
  EXPECT_LE(pool.stats().peak_reserved_bytes, 150 * MiB);
}

}  // namespace
}  // namespace tenure::test
