#include <cstring>

#include "allocators/persistent/fixture.hpp"
#include "base/poison.hpp"
#include "support/child.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::PrintToString;

using Persistent = PersistentTest;

TEST_F(Persistent, AsksTheSourceOnceForARecurringSize) {
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(pool.reserve_or_allocate(1025).size(), 1025U);
  }
  const SliceHandle reused = pool.try_reserve(1027);
  EXPECT_EQ(reused.padding(), 1U);
  EXPECT_EQ(pool.usage(), (PersistentUsage{1, 1027, 1, 1028}));
  EXPECT_THAT(source->requests, ElementsAre(1028));
}

TEST_F(Persistent, ReusesOnlyTheSamePaddedSize) {
  {
    const SliceHandle first = pool.reserve_or_allocate(1024);
    const SliceHandle second = pool.reserve_or_allocate(1024);
    EXPECT_NE(first.region().address, second.region().address);
    EXPECT_EQ(pool.usage(), (PersistentUsage{2, 2048, 0, 2048}));
    EXPECT_FALSE(pool.try_reserve(1024));
  }
  EXPECT_EQ(pool.usage(), (PersistentUsage{0, 0, 0, 2048}));
  EXPECT_FALSE(pool.try_reserve(1025));
  EXPECT_FALSE(pool.try_reserve(1020));
  EXPECT_TRUE(pool.try_reserve(1021));
}

TEST_F(Persistent, AllocatesANewSliceThoughOneIsFree) {
  EXPECT_TRUE(pool.allocate(8));
  EXPECT_TRUE(pool.try_allocate(8));
  EXPECT_THAT(source->requests, ElementsAre(8, 8));
}

TEST_F(Persistent, AnswersQuestionsWithoutAllocating) {
  pool = PersistentPool(source, {.alignment = 4, .max_size = 1025});
  EXPECT_TRUE(pool.accepts(1025));
  for (const std::size_t size : {0UL, 1026UL, unlimited}) {
    EXPECT_FALSE(pool.accepts(size));
    EXPECT_FALSE(pool.has_size(size));
  }
  EXPECT_THAT(source->requests, testing::IsEmpty());
  const SliceHandle live = pool.allocate(1000);
  EXPECT_TRUE(pool.has_size(997));
  EXPECT_FALSE(pool.has_size(1001));
}

TEST_F(Persistent, EnforcesTheMaximumSizeOnReuseToo) {
  pool = PersistentPool(source, {.alignment = 4, .max_size = 1025});
  EXPECT_TRUE(pool.allocate(1025));
  EXPECT_FALSE(pool.try_reserve(1026));
  EXPECT_THAT([&] { return pool.reserve_or_allocate(1026); },
              fails_with<OutOfMemory>(ErrorCode::too_large));
  EXPECT_FALSE(pool.try_reserve_or_allocate(0));
  EXPECT_THAT([&] { return pool.allocate(0); }, fails_with(ErrorCode::invalid_argument));
}

TEST_F(Persistent, RefusesBadConfigurations) {
  EXPECT_THAT([] { PersistentPool(nullptr); }, fails_with(ErrorCode::invalid_argument));
  for (const PersistentOptions options : {PersistentOptions{.alignment = 0},
                                          {.alignment = 24},
                                          {.alignment = 1UL << 63},
                                          {.max_size = 0}}) {
    EXPECT_THAT([&] { PersistentPool(source, options); },
                fails_with(ErrorCode::invalid_configuration));
  }
}

TEST_F(Persistent, FreesASliceWithItsLastHandleBindingOrView) {
  SliceHandle handle = pool.allocate(100);
  SliceHandle copy = handle;
  Binding binding = handle.binding(10, 20);
  View view = handle.view();
  const Region region = handle.region();
  EXPECT_EQ(view.region(), region);
  EXPECT_THAT([&] { handle.binding(1, unlimited); }, fails_with(ErrorCode::out_of_bounds));
  handle = {};
  copy = {};
  EXPECT_EQ(pool.resolve(binding), region.subregion(10, 20));
  binding = {};
  EXPECT_FALSE(pool.try_reserve(100));
  view = {};
  EXPECT_EQ(pool.try_reserve(100).region(), region);
}

TEST_F(Persistent, NeverResolvesAStaleBindingToAnotherSlice) {
  Binding binding = pool.allocate(100).binding();
  const auto resolve = [&] { pool.resolve(binding); };
  binding.release();
  EXPECT_THAT(resolve, fails_with(ErrorCode::not_found));
  SliceHandle reused = pool.try_reserve(100);
  EXPECT_THAT(resolve, fails_with(ErrorCode::not_found));
  reused = {};
  pool.cleanup();
  const SliceHandle other = pool.allocate(100);
  EXPECT_THAT(resolve, fails_with(ErrorCode::not_found));

  PersistentPool foreign(null_source());
  binding = foreign.allocate(100).binding();
  EXPECT_THAT(resolve, fails_with(ErrorCode::not_found));
  binding = {};
  EXPECT_THAT(resolve, fails_with(ErrorCode::not_found));
  EXPECT_THAT([] { SliceHandle().region(); }, fails_with(ErrorCode::not_found));
}

TEST_F(Persistent, ReportsAndListsItsSlices) {
  EXPECT_THAT(PrintToString(pool), testing::EndsWith("largest request 0 B"));
  EXPECT_TRUE(pool.allocate(4001));
  EXPECT_TRUE(pool.allocate(8));
  EXPECT_TRUE(pool.allocate(8));
  const SliceHandle live = pool.allocate(7);
  EXPECT_THAT(PrintToString(pool), testing::EndsWith("\n  8 B: 2 free, 1 used, 3 total"
                                                     "\n  4004 B: 1 free, 0 used, 1 total"));
  pool.cleanup();
  EXPECT_EQ(pool.report(), (PersistentReport{.usage = {1, 7, 1, 8},
                                             .slices = 1,
                                             .peak_slices = 4,
                                             .unmapped_slices = 0,
                                             .largest_request = 4001,
                                             .peak_live_bytes = 4001,
                                             .peak_reserved_bytes = 4028}));
  EXPECT_THAT(PrintToString(live), HasSubstr("of 7 B"));
  EXPECT_THAT(PrintToString(live.binding(1, 2)), HasSubstr("bytes 1..3 of slice 3"));
}

TEST_F(Persistent, GivesMemoryBackOnlyInACleanup) {
  const SliceHandle live = pool.allocate(100);
  const Region region = live.region();
  EXPECT_TRUE(pool.allocate(200));
  source->fail_after(0);
  EXPECT_FALSE(pool.try_allocate(300));
  EXPECT_EQ(source->bytes_out(), 300U);
  EXPECT_EQ(source->flushes, 0);

  EXPECT_EQ(pool.cleanup(), 200U);
  EXPECT_EQ(source->bytes_out(), 100U);
  EXPECT_EQ(source->flushes, 1);
  EXPECT_FALSE(pool.has_size(200));
  EXPECT_EQ(live.region(), region);
}

TEST_F(Persistent, LetsHandlesOutliveThePool) {
  SliceHandle first = pool.allocate(100);
  SliceHandle second = pool.allocate(200);
  EXPECT_TRUE(pool.allocate(400));
  EXPECT_TRUE(pool.allocator()->allocate(800));
  pool = PersistentPool(null_source());
  EXPECT_EQ(source->bytes_out(), 300U);
  EXPECT_EQ(SliceHandle(first).region().size, 100U);
  first = {};
  EXPECT_EQ(source->bytes_out(), 200U);
  second = {};
  EXPECT_EQ(source.use_count(), 1);
}

TEST_F(Persistent, RefusesWhatNothingCanServeAndCarriesOn) {
  pool = PersistentPool(sim_source({.capacity = 512 * MiB}));
  const SliceHandle held = pool.allocate(300 * MiB);
  const PersistentReport before = pool.report();
  for (const std::size_t size : {512 * MiB + 1, unlimited - 255, unlimited}) {
    EXPECT_THAT([&] { return pool.allocate(size); }, fails_with<OutOfMemory>(ErrorCode::too_large));
  }
  EXPECT_THAT([&] { return pool.reserve_or_allocate(300 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "300.00 MiB"));
  EXPECT_EQ(pool.report(), before);
  EXPECT_TRUE(pool.allocate(200 * MiB));
}

TEST_F(Persistent, AlignsAboveTheSourcesOwnAlignment) {
  const auto inner = std::make_shared<Pool>(host_source());
  const Buffer nudge(*inner, MiB + 256);
  pool = PersistentPool(allocator_source(inner), {.alignment = MiB});
  const SliceHandle slice = pool.allocate(MiB);
  EXPECT_EQ(slice.view().address() % MiB, 0U);
  std::memset(slice.region().host_pointer(), 1, MiB);
  EXPECT_EQ(pool.usage().reserved_bytes, inner->stats().live_bytes - nudge.size());
}

TEST_F(Persistent, StandsOnAnotherAllocatorAndFlushesIt) {
  const auto inner = std::make_shared<Pool>(sim_source());
  const auto outer = persistent_allocator(allocator_source(inner));
  EXPECT_EQ(outer->name(), "persistent(pool(sim))");
  EXPECT_TRUE(outer->free(outer->allocate(3 * MiB)));
  EXPECT_EQ(inner->stats().live_bytes, 3 * MiB);
  EXPECT_EQ(outer->stats().driver_calls, inner->stats().driver_calls);
  EXPECT_EQ(outer->trim(3 * MiB), 0U);
  EXPECT_EQ(outer->trim(), 3 * MiB);
  EXPECT_EQ(inner->stats().reserved_bytes, 0U);
}

TEST_F(Persistent, DetectsDoubleStaleAndForeignFrees) {
  const auto inner = pool.allocator();
  const auto outer = persistent_allocator(allocator_source(inner));
  const Block stale = outer->allocate(256);
  EXPECT_FALSE(inner->free(stale)) << "same address, same slot, another pool";
  EXPECT_TRUE(outer->free(stale));
  EXPECT_FALSE(outer->free(stale));
  const Block live = outer->allocate(256);
  ASSERT_EQ(live.address, stale.address);
  for (const Block bad : {stale, {live.address, 0}, {live.address + 4, live.token}, {0, ~0UL}}) {
    EXPECT_FALSE(outer->free(bad));
  }
  EXPECT_TRUE(outer->free(live));
  EXPECT_TRUE(outer->free(outer->allocate(0)));
  EXPECT_EQ(persistent_stat(pool, "invalid_frees"), 1U);
}

TEST_F(Persistent, ServesAForkedChildOnlyWhereItHasItsOwnMemory) {
  PersistentPool own(host_source());
  PersistentPool shared(shm_source());
  EXPECT_TRUE(own.allocate(100));
  EXPECT_TRUE(shared.allocate(100));
  EXPECT_TRUE(holds_in_child([&] {
    const auto reuse = [&] { return shared.try_reserve(100); };
    return own.try_reserve(100) && testing::Value(reuse, fails_with(ErrorCode::not_accessible));
  }));
}

#ifdef TENURE_ASAN
TEST(PersistentDeathTest, ShowsAUseAfterFreeToAddressSanitizer) {
  PersistentPool pool(host_source());
  SliceHandle slice = pool.allocate(96);
  auto* bytes = static_cast<volatile char*>(slice.region().host_pointer());
  bytes[95] = 1;
  EXPECT_DEATH(bytes[96] = 1, "use-after-poison");
  slice = {};
  EXPECT_DEATH(bytes[0] = 1, "use-after-poison");
  slice = pool.try_reserve(200);
  bytes[199] = 1;
}
#endif

}  // namespace
}  // namespace tenure::test
