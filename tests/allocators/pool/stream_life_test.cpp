// Streams that come and go, belong to another thread, or are very many.
#include <deque>
#include <thread>

#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace tenure::test {
namespace {

TEST(PoolStreamLife, ABlockWaitsForAStreamThatWasRetiredAfterItUsedIt) {
  const TestStream owner;
  Pool pool(cuda_source());
  const Block block = pool.allocate(32 * MiB, owner);
  {
    const TestStream brief;
    pool.register_stream(brief);
    fill(Region{pool.place(), block.address, 32 * MiB}, 1, brief);
    pool.mark_used(block, brief);
    pool.retire_stream(brief);
  }
  EXPECT_TRUE(pool.free(block, owner));
  EXPECT_EQ(use_and_free(pool, 32 * MiB, owner), block.address);
  EXPECT_THAT([&] { pool.mark_used(block, owner); }, fails_with(ErrorCode::not_found));
}

TEST(PoolStreamLife, ABlockWaitsForAnotherThreadsOwnStream) {
  constexpr Stream per_thread{2};
  Pool pool(cuda_source());
  const TestStream stream;
  const Block block = pool.allocate(32 * MiB, stream);
  std::thread([&] {
    fill(Region{pool.place(), block.address, 32 * MiB}, 1, per_thread);
    pool.mark_used(block, per_thread);
  }).join();
  pool.free(block, stream);
  EXPECT_EQ(use_and_free(pool, 32 * MiB, stream), block.address);
}

TEST(PoolStreamLife, AStreamFindsItsOwnBlockBehindAnyNumberOfOthers) {
  NEEDS_STAND_IN();
  const TestStream busy;
  Pool pool(cuda_source());
  std::vector<Buffer> others;
  while (others.size() < 600) {
    fill(others.emplace_back(pool, 128 * KiB, busy).region(), 1, busy);
  }
  const Block own = pool.allocate(128 * KiB);
  others.clear();
  pool.free(own);
  const std::uint64_t calls = STAND_IN(calls)();
  EXPECT_EQ(pool.allocate(128 * KiB).address, own.address);
  EXPECT_EQ(STAND_IN(calls)(), calls);
}

TEST(PoolStreamLife, HundredsOfStreamsAndGraphsCostNoMoreThanTheirMemory) {
  NEEDS_STAND_IN();
  const auto pool = std::make_shared<Pool>(cuda_source());
  use_and_free(*pool, 16 * MiB, {});
  const std::uint64_t addresses = STAND_IN(live)(STAND_IN_RESERVED_ADDRESS_BYTES);
  const std::uint64_t events = STAND_IN(live)(STAND_IN_EVENTS);
  for (int i = 0; i < 300; ++i) {
    const TestStream stream;
    use_and_free(*pool, 16 * MiB, stream);
    if (i % 10 == 9) {
      synchronize(pool->place(), stream);
    }
  }
  EXPECT_EQ(STAND_IN(live)(STAND_IN_RESERVED_ADDRESS_BYTES), addresses);
  EXPECT_LE(STAND_IN(live)(STAND_IN_EVENTS), events + 64);
  EXPECT_EQ(pool->stats().peak_reserved_bytes, 16 * MiB);

  const TestStream stream;
  std::deque<GraphMemory> graphs;
  for (int i = 0; i < 200; ++i) {
    const GraphCapture capture(graphs.emplace_back(pool), stream);
    pool->free(pool->allocate(MiB, stream), stream);
  }
  EXPECT_LE(STAND_IN(live)(STAND_IN_RESERVED_ADDRESS_BYTES) - addresses,
            4 * pool->stats().reserved_bytes);
}

TEST(PoolStreamLife, ACaptureBeginsOnlyAfterAWaitForTheDeviceHasEnded) {
  NEEDS_STAND_IN();
  const TestStream stream;
  const auto pool = std::make_shared<Pool>(cuda_source());
  GraphMemory memory(pool);
  STAND_IN(hold_stream)(stream.raw());
  use_and_free(*pool, MiB, stream);
  auto buffer = std::make_unique<GrowingBuffer>(pool, GiB);
  buffer->resize(MiB);
  const std::jthread waiter([&] { buffer.reset(); });
  while (STAND_IN(calls_to)("cuCtxSynchronize") == 0) {
    std::this_thread::yield();
  }
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    STAND_IN(release_stream)(stream.raw());
  });
  const GraphCapture capture(memory);
  EXPECT_EQ(STAND_IN(pending_work)(stream.raw()), 0U);
}

}  // namespace
}  // namespace tenure::test
