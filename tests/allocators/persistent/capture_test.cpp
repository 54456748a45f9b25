#include <stdexcept>

#include "allocators/persistent/fixture.hpp"

namespace tenure::test {
namespace {

using testing::UnorderedElementsAre;

using PersistentCapture = PersistentTest;

TEST_F(PersistentCapture, ReturnsExactlyTheSlicesReservedOrBoundInside) {
  const SliceHandle untouched = pool.allocate(8);
  SliceHandle only_freed = pool.allocate(12);
  SliceHandle freed_and_reused = pool.allocate(16);
  const std::uint32_t reused = freed_and_reused.id().slice;
  const SliceHandle bound = pool.allocate(20);
  EXPECT_TRUE(pool.allocate(24));

  Capture capture(pool);
  only_freed = {};
  freed_and_reused = {};
  EXPECT_TRUE(pool.try_reserve(16));
  EXPECT_TRUE(pool.try_reserve(16));
  LateHandle(pool).bind(bound, pool.cursor({}));
  const SliceHandle made = pool.allocate(28);
  pool.check();
  EXPECT_THAT(slices_of(capture.finish()),
              UnorderedElementsAre(reused, bound.id().slice, made.id().slice));
}

TEST_F(PersistentCapture, KeepsAGraphsMemoryFromReuseAndCleanupWhileItLives) {
  Capture capture(pool);
  const Region used = pool.allocate(100).region();
  std::vector<SliceHandle> graph = capture.finish();
  EXPECT_FALSE(pool.try_reserve(100));
  EXPECT_EQ(pool.cleanup(), 0U);
  EXPECT_EQ(graph.at(0).region(), used);
  graph.clear();
  EXPECT_EQ(pool.try_reserve(100).region(), used);
}

TEST_F(PersistentCapture, AllocatesNothingAfterAPrimingRun) {
  const auto step = [&] {
    SliceHandle activation = pool.reserve_or_allocate(64);
    for (int layer = 0; layer < 10; ++layer) {
      const SliceHandle scratch = pool.reserve_or_allocate(256);
      activation = pool.reserve_or_allocate(64);
    }
  };
  step();
  Capture capture(pool);
  step();
  EXPECT_EQ(capture.finish().size(), 3U);
  EXPECT_THAT(source->requests, testing::ElementsAre(64, 256, 64));
}

TEST_F(PersistentCapture, KeepsItsSlicesFromOtherStreams) {
  const Capture capture(pool, {1});
  EXPECT_TRUE(pool.allocate(100, {1}));
  EXPECT_FALSE(pool.try_reserve(100, {2}));
  EXPECT_TRUE(pool.try_reserve(100, {1}));
}

TEST_F(PersistentCapture, IgnoresCleanup) {
  EXPECT_TRUE(pool.allocate(100));
  const Capture capture(pool);
  EXPECT_EQ(pool.cleanup(), 0U);
  EXPECT_EQ(pool.allocator()->trim(), 0U);
  EXPECT_EQ(source->bytes_out(), 100U);
  EXPECT_EQ(source->flushes, 0);
}

TEST_F(PersistentCapture, RestoresTheEarlierStateAfterAnException) {
  const SliceHandle weights = pool.allocate(8);
  EXPECT_TRUE(pool.allocate(100));
  const PersistentUsage before = pool.usage();
  const auto record = [&] {
    const Capture capture(pool, {1});
    EXPECT_TRUE(pool.try_reserve(100, {1}));
    LateHandle(pool).bind(weights, pool.cursor({1}));
    const SliceHandle live = pool.try_reserve(100, {1});
    throw std::runtime_error("a kernel failed");
  };
  EXPECT_THROW(record(), std::runtime_error);
  EXPECT_EQ(pool.usage(), before);
  EXPECT_TRUE(pool.try_reserve(100, {2}));
  EXPECT_THAT(Capture(pool).finish(), testing::IsEmpty());
  EXPECT_EQ(pool.cleanup(), 100U);
}

TEST_F(PersistentCapture, OpensOneAtATimeAndClosesOnce) {
  Capture capture(pool);
  EXPECT_THAT([&] { const Capture second(pool); }, fails_with(ErrorCode::operation_failed));
  EXPECT_TRUE(pool.allocate(4));
  EXPECT_EQ(capture.finish().size(), 1U);
  EXPECT_THAT([&] { return capture.finish(); }, fails_with(ErrorCode::operation_failed));
}

TEST_F(PersistentCapture, HoldsABlockWithoutHidingItsDoubleFree) {
  const auto allocator = pool.allocator();
  Capture capture(pool);
  const Block block = allocator->allocate(100);
  const std::vector<SliceHandle> graph = capture.finish();
  EXPECT_TRUE(allocator->free(block));
  EXPECT_FALSE(allocator->free(block));
  EXPECT_FALSE(pool.try_reserve(100));
}

}  // namespace
}  // namespace tenure::test
