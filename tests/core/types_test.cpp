#include <set>
#include <unordered_set>

#include "support/errors.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

using testing::HasSubstr;
using testing::PrintToString;

TEST(Place, ComparesHashesPrintsAndParses) {
  const std::unordered_set<Place> places{{Kind::host}, {Kind::shm}, {Kind::sim}, {Kind::host}};
  EXPECT_EQ(places.size(), 3U);
  for (const Place place : places) {
    EXPECT_EQ(Place::parse(PrintToString(place)), place);
  }
  EXPECT_EQ(Place::parse(" CPU "), Place{Kind::host});
  EXPECT_EQ(Place::parse("gpu"), (Place{Kind::cuda, 0}));
  EXPECT_EQ(PrintToString(Place::parse("GPU:1")), "cuda:1");
  for (const char* text : {"cuda:", "cuda:-1", "cuda:1x", "host:1"}) {
    EXPECT_THAT([&] { Place::parse(text); }, fails_with(ErrorCode::invalid_argument, "bad index"));
  }
  EXPECT_THAT([] { Place::parse("hots"); }, fails_with(ErrorCode::invalid_argument, "mean 'host'"));
}

TEST(Region, ChecksBoundsEvenWhereTheSumWraps) {
  const Region region{{Kind::host}, 0x1000, 100};
  EXPECT_EQ(region.subregion(10, 90), (Region{{Kind::host}, 0x100a, 90}));
  EXPECT_EQ(region.subregion(100, 0).size, 0U);
  EXPECT_THAT([&] { region.subregion(10, 91); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_THAT([&] { region.subregion(2, unlimited); }, fails_with(ErrorCode::out_of_bounds));
}

TEST(ErrorCode, EachHasItsOwnName) {
  std::set<std::string> names;
  for (int code = 1; code <= static_cast<int>(ErrorCode::io); ++code) {
    names.insert(PrintToString(static_cast<ErrorCode>(code)));
  }
  EXPECT_EQ(names.size(), 15U);
  EXPECT_FALSE(names.contains("unknown error"));
}

TEST(Buffer, FreesOnceWhereverItEndsUp) {
  Pool pool(sim_source());
  Buffer first(pool, 100);
  Buffer second(pool, 20);
  second = std::move(first);
  EXPECT_EQ(pool.stats().live_bytes, 100U);
  EXPECT_EQ(second.region(), (Region{{Kind::sim}, second.address(), 100}));
  EXPECT_TRUE(pool.free(second.release()));
  second = {};
  EXPECT_EQ(pool.pool_stats().invalid_frees, 0U);
}

TEST(Buffer, OnceSharedLivesAsLongAsItsViews) {
  Pool pool(sim_source());
  View part = share(Buffer(pool, 100)).subview(10, 5);
  EXPECT_EQ(pool.stats().live_bytes, 100U);
  part = {};
  EXPECT_EQ(pool.stats().live_bytes, 0U);
}

TEST(AllocatorSource, LetsOneAllocatorStandOnAnother) {
  const std::shared_ptr<Allocator> inner = open_allocator("pool(limit=8m)");
  Pool outer(allocator_source(inner));
  EXPECT_EQ(outer.name(), open_allocator("pool(pool)")->name());
  EXPECT_FALSE(outer.try_allocate(9 * MiB));
  outer.free(outer.allocate(3 * MiB));
  EXPECT_EQ(inner->stats().live_bytes, 4 * MiB);
  EXPECT_EQ(outer.stats().driver_calls, inner->stats().driver_calls);
  outer.trim();
  EXPECT_EQ(inner->stats().live_bytes, 0U);
}

TEST(Printing, EachTypeIsReadable) {
  Pool pool(sim_source());
  const Buffer buffer(pool, 2048);
  EXPECT_THAT(PrintToString(buffer), HasSubstr("buffer of 2048 bytes at 0x"));
  EXPECT_THAT(PrintToString(pool), HasSubstr("pool(sim): 2.00 KiB live (peak 2.00 KiB), 2.00 MiB"));
  EXPECT_EQ(PrintToString(Block{}), "empty block");
  EXPECT_THAT(PrintToString(shm_source()->allocate(1)), HasSubstr("on shm"));
}

TEST(Pointer, IsTheAddressOfEachKindOfBufferAndOnlyTheHostsIsChecked) {
  const auto check = [](const auto& memory) {
    EXPECT_EQ(reinterpret_cast<Address>(memory.pointer()), memory.region().address);
    EXPECT_NE(memory.pointer(), nullptr);
    EXPECT_THAT([&] { memory.host_pointer(); }, fails_with(ErrorCode::not_accessible));
  };
  const auto pool = std::make_shared<Pool>(sim_source());
  Cache cache(sim_source());
  check(sim_source()->allocate(64));
  check(sim_source()->allocate(64).view(8, 8));
  check(Buffer(*pool, 64));
  check(GrowingBuffer(pool, GiB));
  check(Arena(sim_source(), MiB).allocate(64));
  check(cache.acquire(64, {.host_accessible = false}));
  EXPECT_TRUE(Buffer(*pool, 64));
  EXPECT_FALSE(Buffer(*pool, 0));
}

}  // namespace
}  // namespace tenure::test
