// Which stream gets which freed memory, and who waits for it. The stand-in runs work as late as it
// may, and fails a test in which two accesses have no order between them.
#include <thread>

#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/pools.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

// The parameter says whether the streams are registered.
class PoolStreams : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override { NEEDS_STAND_IN(); }

  Pool& open(const std::string& spec) {
    pool_ = as_pool(open_allocator(spec));
    for (const TestStream* stream : {&a, &b, &c}) {
      if (GetParam()) {
        pool_->register_stream(*stream);
      }
    }
    return *pool_;
  }

  // Fills the pool with one block for each stream, and then frees them all.
  void leave_pending(std::size_t size, std::initializer_list<Stream> streams) {
    std::vector<Buffer> buffers;
    for (const Stream stream : streams) {
      fill(buffers.emplace_back(*pool_, size, stream).region(), 1, stream);
    }
  }

  static std::uint64_t queued_on(const TestStream& stream) {
    return STAND_IN(pending_work)(stream.raw());
  }

  TestStream a;
  TestStream b;
  TestStream c;

 private:
  std::shared_ptr<Pool> pool_;
};

INSTANTIATE_TEST_SUITE_P(Registered, PoolStreams, testing::Bool());

TEST_P(PoolStreams, AFullDeviceServesOneStreamFromWhatIsPendingOnAnother) {
  Pool& pool = open("pool(cuda:0(capacity=64m))");
  use_and_free(pool, 64 * MiB, b);
  use_and_free(pool, 64 * MiB, a);
  EXPECT_EQ(queued_on(b), 1U);
  EXPECT_EQ(pool.pool_stats().stream_waits, 1U);
  EXPECT_EQ(pool.pool_stats().host_waits, 0U);
}

TEST_P(PoolStreams, AStreamWaitsOnlyForTheBytesThatItTakes) {
  Pool& pool = open("pool(cuda:0, limit=64m)");
  leave_pending(32 * MiB, {a, b});
  use_and_free(pool, 32 * MiB, c);
  synchronize(pool.place(), c);
  EXPECT_EQ(queued_on(a) + queued_on(b), 1U);
}

TEST_P(PoolStreams, TheHostWaitsOnlyForTheBytesThatItNeeds) {
  Pool& pool = open("pool(cuda:0, limit=96m)");
  leave_pending(32 * MiB, {a, b, c});
  EXPECT_EQ(pool.trim(64 * MiB), 32 * MiB);
  EXPECT_EQ(queued_on(a) + queued_on(b) + queued_on(c), 2U);

  Pool& pinned = open("pool(pinned, limit=6m)");
  const Storage device = cuda_source()->allocate(3);
  std::size_t offset = 0;
  synchronize(pinned.place());
  for (const TestStream* stream : {&a, &b, &c}) {
    copy(device.view(offset++, 1), Buffer(pinned, 2 * MiB, *stream).region().subregion(0, 1),
         *stream);
  }
  const Buffer next(pinned, 2 * MiB);
  EXPECT_EQ(queued_on(a) + queued_on(b) + queued_on(c), 2U);
}

TEST_P(PoolStreams, APoolThatMustNotWaitGivesBackLessOrFails) {
  Pool& pool = open("pool(cuda:0, limit=64m, wait=off)");
  STAND_IN(hold_stream)(a.raw());
  leave_pending(32 * MiB, {a, b});
  synchronize(pool.place(), b);
  EXPECT_EQ(pool.trim(), 32 * MiB);
  use_and_free(pool, 64 * MiB, c);
  EXPECT_EQ(pool.pool_stats().host_waits, 0U);
  STAND_IN(release_stream)(a.raw());

  Pool& pinned = open("pool(pinned, limit=2m, wait=off)");
  const Storage device = cuda_source()->allocate(MiB);
  copy(device, Buffer(pinned, MiB, a).region(), a);
  EXPECT_THAT([&] { Buffer(pinned, 2 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "set not to wait"));
  synchronize(pinned.place(), a);
  EXPECT_TRUE(pinned.try_allocate(2 * MiB));
}

TEST_P(PoolStreams, AHostThatRunsAheadNeedsOnlyAFewBuffers) {
  Pool& pool = open("pool(cuda:0)");
  const Storage results = cuda_source()->allocate(32);
  std::string expected;
  for (std::size_t layer = 0; layer < 32; ++layer) {
    const Block block = pool.allocate(64 * MiB, a);
    const Region region{pool.place(), block.address, 64 * MiB};
    expected += static_cast<char>('A' + layer);
    fill(region, expected.back(), a);
    follow(b, a);
    copy(results.view(layer, 1), region.subregion(0, 1), b);
    pool.mark_used(block, b);
    pool.free(block, a);
  }
  EXPECT_EQ(pool.pool_stats().host_waits, 0U);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 64 * MiB);
  EXPECT_EQ(contents(results, b), expected);
}

TEST_P(PoolStreams, StreamsThatTakeTurnsNeverWaitWhileThereIsFinishedMemory) {
  Pool& pool = open("pool(cuda:0)");
  for (int turn = 0; turn < 12; ++turn) {
    const TestStream& stream = *std::array{&a, &b, &c}[turn % 3];
    use_and_free(pool, 48 * MiB, stream);
    synchronize(pool.place(), stream);
  }
  EXPECT_EQ(pool.stats().reserved_bytes, 48 * MiB);
  EXPECT_EQ(pool.pool_stats().stream_waits, 0U);
}

TEST_P(PoolStreams, FinishedMemoryComesBeforeABetterFitThatIsPending) {
  Pool& pool = open("pool(cuda:0)");
  Buffer pending(pool, 20 * MiB, a);
  const Buffer wall(pool, 20 * MiB);
  Buffer finished(pool, 30 * MiB, b);
  const Buffer other_wall(pool, 20 * MiB);
  const Address wanted = finished.address();
  fill(pending.region(), 1, a);
  fill(finished.region(), 1, b);
  pending = {};
  finished = {};
  synchronize(pool.place(), b);
  EXPECT_EQ(use_and_free(pool, 20 * MiB, c), wanted);
  EXPECT_EQ(pool.pool_stats().stream_waits, 0U);
}

TEST_P(PoolStreams, TheSlackIsUsedBeforeAnyWait) {
  for (const std::size_t slack : {0, 40}) {
    Pool& pool = open("pool(cuda:0, slack=" + std::to_string(slack) + "m)");
    use_and_free(pool, 32 * MiB, a);
    use_and_free(pool, 32 * MiB, b);
    EXPECT_EQ(pool.stats().reserved_bytes, slack == 0 ? 32 * MiB : 64 * MiB);
    EXPECT_EQ(pool.pool_stats().stream_waits, slack == 0 ? 1U : 0U);
  }
}

TEST_P(PoolStreams, EachStreamGetsItsOwnBlockBackAtOnce) {
  Pool& pool = open("pool(cuda:0)");
  leave_pending(32 * MiB, {a, b, c});
  const std::uint64_t calls = STAND_IN(calls)();
  for (const TestStream* stream : {&c, &a, &b, &b, &c, &a}) {
    pool.free(pool.allocate(32 * MiB, *stream), *stream);
  }
  EXPECT_EQ(STAND_IN(calls)() == calls, GetParam());
  EXPECT_EQ(pool.pool_stats().stream_waits, 0U);
  EXPECT_EQ(pool.pool_stats().pending_bytes, 96 * MiB);
  synchronize(pool.place());
  EXPECT_EQ(pool.pool_stats().pending_bytes, 0U);
}

TEST_P(PoolStreams, AViewStaysMappedWhileWorkUsesIt) {
  Pool& pool = open("pool(cuda:0, limit=80m, wait=off)");
  const std::vector<Buffer> kept = make_holes(pool, 2, 20 * MiB);
  use_and_free(pool, 40 * MiB, a);
  EXPECT_EQ(pool.trim(), 0U);
  STAND_IN(fail_nth)(1, 2, "cuMemAddressReserve", 0);
  use_and_free(pool, 30 * MiB, a);
  EXPECT_NE(STAND_IN(fault_fired)(), nullptr);
  EXPECT_EQ(pool.pool_stats().views, 2U);
  synchronize(pool.place(), a);
  EXPECT_EQ(pool.trim(), 40 * MiB);
}

TEST_P(PoolStreams, KeptViewsPassTheirBoundOnlyWhileWorkUsesThem) {
  Pool& pool = open("pool(cuda:0, limit=32m, slack=0)");
  Random random(1);
  std::vector<Buffer> live;
  for (int step = 0; pool.pool_stats().view_bytes <= 33 * pool.capacity(); ++step) {
    ASSERT_LT(step, 10'000);
    const std::size_t size = (1 + random.below(5)) * 2 * MiB;
    while (pool.stats().live_bytes + size > 32 * MiB) {
      random.remove_one(live);
    }
    fill(live.emplace_back(pool, size, a).region().subregion(0, 1), 1, a);
  }
  live.clear();
  synchronize(pool.place());
  pool.trim();
  EXPECT_EQ(pool.pool_stats().views, 0U);
}

TEST_P(PoolStreams, WithoutStitchingTheHostWaitsBeforePagesMove) {
  for (const char* spec :
       {"pool(cuda:0, limit=80m, stitching=off)", "pool(cuda:0(virtual_memory=off), limit=80m)"}) {
    Pool& pool = open(spec);
    Buffer first(pool, 20 * MiB, a);
    const Buffer wall(pool, 40 * MiB);
    fill(first.region(), 1, a);
    first = {};
    use_and_free(pool, 40 * MiB, b);
    EXPECT_EQ(pool.pool_stats().host_waits, 1U) << spec;
    EXPECT_EQ(pool.pool_stats().views, 0U);
  }
}

TEST_P(PoolStreams, OtherThreadsGoOnWhileOneWaits) {
  Pool& pool = open("pool(cuda:0)");
  const Buffer small(pool, 256);
  STAND_IN(hold_stream)(a.raw());
  use_and_free(pool, 32 * MiB, a);
  std::thread trimmer([&] { pool.trim(); });
  while (STAND_IN(calls_to)("cuEventSynchronize") == 0) {
    std::this_thread::yield();
  }
  EXPECT_TRUE(pool.free(pool.allocate(256, a), a));
  STAND_IN(release_stream)(a.raw());
  trimmer.join();
  EXPECT_EQ(pool.stats().reserved_bytes, 2 * MiB);
}

TEST_P(PoolStreams, AFreeThatGetsNoFenceIsWaitedForWithTheWholeDevice) {
  for (const bool destroyed : {false, true}) {
    Pool& pool = open("pool(cuda:0, limit=32m)");
    Buffer buffer(pool, 32 * MiB, a);
    fill(buffer.region(), 1, a);
    STAND_IN(fail_nth)(1, 999, "cuEventRecord", 0);
    buffer = {};
    if (GetParam()) {
      pool.retire_stream(a);
    }
    ASSERT_NE(STAND_IN(fault_fired)(), nullptr);
    if (destroyed) {
      open("pool(cuda:0)");
    } else {
      use_and_free(pool, 32 * MiB, b);
    }
    EXPECT_EQ(queued_on(a), 0U);
  }
}

TEST_P(PoolStreams, AFreeThatGetsNoFenceComesBackAtTheNextTrimEvenWithoutWaits) {
  Pool& pool = open("pool(cuda:0, wait=off)");
  Buffer buffer(pool, 32 * MiB, a);
  fill(buffer.region(), 1, a);
  STAND_IN(fail_nth)(1, 999, "cuEventRecord", 0);
  buffer = {};
  if (GetParam()) {
    pool.retire_stream(a);
  }
  ASSERT_NE(STAND_IN(fault_fired)(), nullptr);
  EXPECT_EQ(pool.trim(), 32 * MiB);
  EXPECT_EQ(queued_on(a), 0U);
}

}  // namespace
}  // namespace tenure::test
