#include <optional>

#include "allocators/persistent/fixture.hpp"

namespace tenure::test {
namespace {

using PersistentDryRun = PersistentTest;

PersistentReport run_layers(PersistentPool& pool) {
  std::vector<SliceHandle> kept;
  for (std::size_t layer = 0; layer < 6; ++layer) {
    const SliceHandle scratch = pool.reserve_or_allocate(1001 + layer);
    kept.push_back(pool.reserve_or_allocate(300));
  }
  return pool.report();
}

TEST_F(PersistentDryRun, HasTheUsageAndPeaksOfARealRun) {
  PersistentPool real(null_source(), {.alignment = 4});
  PersistentReport expected = run_layers(real);
  expected.unmapped_slices = expected.slices;
  const DryRun guard(pool);
  EXPECT_EQ(run_layers(pool), expected);
  EXPECT_THAT(source->requests, testing::IsEmpty());
}

TEST_F(PersistentDryRun, LastsUntilTheLastGuardGoes) {
  std::optional<DryRun> outer(std::in_place, pool);
  { const DryRun inner(pool); }
  const SliceHandle first = pool.allocate(8);
  const SliceHandle second = pool.allocate(8);
  EXPECT_FALSE(first.mapped());
  EXPECT_NE(first.id(), second.id());
  outer.reset();
  EXPECT_TRUE(pool.allocate(8).mapped());
}

TEST_F(PersistentDryRun, MapsTheFullPaddedSizeAtTheFirstResolution) {
  const DryRun guard(pool);
  const SliceHandle slice = pool.allocate(1025);
  EXPECT_EQ(pool.resolve(slice.binding(4, 1)).address, slice.region().address + 4);
  EXPECT_THAT(source->requests, testing::ElementsAre(1028));
  EXPECT_EQ(pool.report().unmapped_slices, 0U);
  EXPECT_EQ(pool.usage().reserved_bytes, 1028U);
}

TEST_F(PersistentDryRun, LeavesASliceUnmappedIfMappingFails) {
  const DryRun guard(pool);
  const SliceHandle slice = pool.allocate(100);
  const PersistentReport before = pool.report();
  source->fail_after(0);
  EXPECT_THAT([&] { slice.region(); }, fails_with<OutOfMemory>(ErrorCode::out_of_memory));
  source->fail_after(0, Fault::exception);
  EXPECT_THAT([&] { slice.region(); }, fails_with(ErrorCode::driver));
  EXPECT_EQ(pool.report(), before);
  EXPECT_NE(slice.region().address, 0U);
}

TEST_F(PersistentDryRun, NeverReachesTheSourceForAStaleBindingOrAnUnmappedSlice) {
  const DryRun guard(pool);
  Binding stale = pool.allocate(100).binding();
  stale.release();
  SliceHandle successor = pool.try_reserve(100);
  EXPECT_THAT([&] { pool.resolve(stale); }, fails_with(ErrorCode::not_found));
  EXPECT_FALSE(successor.mapped());
  successor = {};
  EXPECT_EQ(pool.cleanup(), 100U);
  EXPECT_EQ(pool.report().unmapped_slices, 0U);
  EXPECT_THAT(source->requests, testing::IsEmpty());
  EXPECT_EQ(source->bytes_out(), 0U);
}

TEST_F(PersistentDryRun, MeasuresMoreThanTheSourceHasButNeverWraps) {
  pool = PersistentPool(null_source());
  const DryRun guard(pool);
  std::vector<SliceHandle> held;
  while (SliceHandle slice = pool.try_allocate(1UL << 56)) {
    held.push_back(std::move(slice));
    ASSERT_LT(held.size(), 256U);
  }
  EXPECT_EQ(pool.usage().reserved_bytes, 255UL << 56);
}

TEST_F(PersistentDryRun, StillGivesBlocksAnAddress) {
  const DryRun guard(pool);
  EXPECT_FALSE(pool.allocate(100).mapped());
  const auto allocator = pool.allocator();
  source->fail_after(0);
  EXPECT_FALSE(allocator->try_allocate(100));
  EXPECT_NE(allocator->allocate(100).address, 0U);
  EXPECT_NE(allocator->allocate(100).address, 0U);
  EXPECT_EQ(pool.report().slices, 2U);
}

TEST(PersistentAfterDryRun, ReusesAMappedSliceBeforeAnUnmappedOne) {
  PersistentPool pool(host_source({.capacity = 4096}));
  SliceHandle mapped = pool.allocate(4096);
  const Region region = mapped.region();
  {
    const DryRun dry(pool);
    const SliceHandle unmapped = pool.allocate(4096);
    mapped = {};
  }
  EXPECT_EQ(pool.reserve_or_allocate(4096).region(), region);
}

}  // namespace
}  // namespace tenure::test
