#include "tenure/cache.hpp"

#include <sys/mman.h>

#include <sstream>

#include "allocators/cache/watched_source.hpp"
#include "base/poison.hpp"
#include "support/child.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

class WatchedCache : public testing::Test {
 protected:
  WatchedCache() {
    source->on_release = [this](Address address) { released.push_back(address); };
  }

  std::vector<Address> released;
  std::shared_ptr<WatchedSource> source = std::make_shared<WatchedSource>();
};

TEST_F(WatchedCache, ReusesOnlyTheExactSize) {
  Cache cache(source);
  const Address first = use_once(cache, 1000);
  EXPECT_NE(use_once(cache, 999), first);
  EXPECT_NE(use_once(cache, 1001), first);
  EXPECT_EQ(use_once(cache, 1000), first);
  EXPECT_EQ(source->driver_calls(), 3U);
}

TEST_F(WatchedCache, KeysOnAccessibilityWhichIsOnByDefault) {
  Cache cache(source);
  const Address open = cache.acquire(1000).address();
  const Address closed = cache.acquire(1000, {.host_accessible = false}).address();
  EXPECT_NE(open, closed);
  EXPECT_EQ(cache.acquire(1000, {.host_accessible = true}).address(), open);
  EXPECT_EQ(cache.acquire(1000, {.host_accessible = false}).address(), closed);
  EXPECT_EQ(use_once(cache, 1000), open);
}

TEST_F(WatchedCache, KeepsThe32LatestOfEachKeyByDefault) {
  Cache cache(source);
  use_once(cache, 7);
  std::vector<Block> blocks(34);
  for (Block& block : blocks) {
    block = cache.allocate(64);
  }
  for (const Block block : blocks) {
    EXPECT_TRUE(cache.free(block));
  }
  EXPECT_THAT(released, ElementsAre(blocks[0].address, blocks[1].address));
  EXPECT_EQ(cache.cached_buffers(64, true), 32U);
  EXPECT_EQ(cache.cached_buffers(7, true), 1U);
}

TEST_F(WatchedCache, EvictsTheLeastRecentlyUsedAndNotTheFirstMade) {
  Cache cache(source, {.limit = 600});
  const Address a = use_once(cache, 100);
  const Address b = use_once(cache, 200);
  const Address c = use_once(cache, 300);
  EXPECT_EQ(use_once(cache, 100), a);
  EXPECT_THAT(released, ElementsAre());
  use_once(cache, 50);
  EXPECT_THAT(released, ElementsAre(b));
  use_once(cache, 550);
  EXPECT_THAT(released, UnorderedElementsAre(a, b, c));
  EXPECT_EQ(cache.cache_stats().cached_bytes, 600U);
}

TEST_F(WatchedCache, ServesABufferAboveTheLimitAndEvictsNothingForIt) {
  Cache cache(source, {.limit = 600});
  use_once(cache, 100);
  const Address large = use_once(cache, 601);
  EXPECT_THAT(released, ElementsAre(large));
}

TEST_F(WatchedCache, NeitherTakesNorKeepsForARequestThatBypasses) {
  Cache cache(source);
  const Address cached = use_once(cache, 100);
  const Address bypassing = cache.acquire(100, {.bypass = true}).address();
  EXPECT_NE(bypassing, cached);
  EXPECT_THAT(released, ElementsAre(bypassing));
  EXPECT_EQ(cache.cache_stats().bypasses, 1U);
  EXPECT_EQ(cache.cache_stats().misses, 1U);
}

TEST_F(WatchedCache, TrimsTheOldestFirstAndLeavesLiveBlocks) {
  Cache cache(source);
  const Buffer live(cache, 1000);
  const Address oldest = use_once(cache, 200);
  use_once(cache, 100);
  EXPECT_EQ(cache.trim(1300), 0U);
  EXPECT_EQ(cache.trim(1299), 200U);
  EXPECT_THAT(released, ElementsAre(oldest));
  EXPECT_EQ(cache.trim(), 100U);
  EXPECT_EQ(source->meter().used(), 1000U);
}

TEST_F(WatchedCache, ReleasesLiveAndCachedBuffersWhenDestroyed) {
  {
    Cache cache(source);
    use_once(cache, 100);
    EXPECT_TRUE(cache.acquire(200).release());
  }
  EXPECT_EQ(released.size(), 2U);
}

TEST_F(WatchedCache, ReportsCountsBytesHitsAndMisses) {
  Cache cache(source);
  { const std::array both{cache.acquire(100), cache.acquire(100)}; }
  use_once(cache, 100);
  const CacheBuffer live = cache.acquire(50);
  EXPECT_TRUE(cache.acquire(100, {.host_accessible = false}));
  EXPECT_EQ(cache.cached_buffers(100, true), 2U);
  EXPECT_EQ(cache.cached_buffers(100, false), 1U);
  EXPECT_EQ(cache.cached_buffers(50, true), 0U);
  EXPECT_EQ(cache.cached_buffers(unlimited / 2 + 101, true), 0U);
  std::ostringstream text;
  for (const NamedStat& stat : cache.named_stats()) {
    text << stat.name << '=' << stat.value << ' ';
  }
  EXPECT_EQ(text.str(),
            "live_bytes=50 reserved_bytes=350 peak_live_bytes=200 peak_reserved_bytes=350 "
            "driver_calls=4 cached_buffers=3 cached_bytes=300 hits=1 misses=4 bypasses=0 "
            "failed_allocations=0 invalid_frees=0 ");
}

TEST(Cache, ZeroesAReusedBufferOnlyWhenAsked) {
  Cache cache(host_source());
  set_contents(cache.acquire(4).region(), "junk");
  EXPECT_EQ(contents(cache.acquire(4).region()), "junk");
  EXPECT_EQ(contents(cache.acquire(4, {.zeroed = true}).region()), std::string(4, '\0'));
  EXPECT_EQ(cache.cache_stats().hits, 2U);
}

TEST(Cache, PassesOnTheNameAndPlaceAndPrintsItself) {
  Cache cache(host_source());
  EXPECT_EQ(cache.name(), "cache(host)");
  EXPECT_EQ(cache.source(true).name(), "host");
  EXPECT_EQ(cache.place(), Place{Kind::host});
  EXPECT_THAT(testing::PrintToString(cache.acquire(9)), testing::HasSubstr("9 bytes at 0x"));
  EXPECT_THAT(testing::PrintToString(cache.cache_stats()), testing::EndsWith("0 hits, 1 misses"));
  EXPECT_EQ(testing::PrintToString(CacheOptions{.limit = MiB}),
            "at most 32 buffers of a size and 1.00 MiB");
  EXPECT_EQ(testing::PrintToString(CacheRequest{.zeroed = true}), "host-accessible, zeroed");
}

TEST(Cache, HasADefaultLimitThatFollowsTheLivePeak) {
  Cache cache(sim_source());
  const auto churn = [&] {
    for (std::size_t size = 10 * MiB; size < 10 * MiB + 1000; ++size) {
      cache.free(cache.allocate(size));
    }
    cache.check();
    return cache.cache_stats().cached_bytes / (10 * MiB);
  };
  EXPECT_EQ(churn(), 25U);
  cache.free(cache.allocate(GiB));
  EXPECT_EQ(cache.cached_buffers(GiB, false), 1U);
  EXPECT_EQ(churn(), 204U);
}

TEST(Cache, TouchesNoPageOfANewBufferToZeroIt) {
  Cache cache(host_source());
  const CacheBuffer buffer = cache.acquire(MiB, {.zeroed = true});
  std::vector<unsigned char> resident(MiB / 4096);
  ASSERT_EQ(::mincore(buffer.pointer(), MiB, resident.data()), 0);
  EXPECT_THAT(resident, testing::Each(0));
}

TEST(Cache, GivesNothingForSizeZero) {
  Cache cache(host_source());
  EXPECT_EQ(cache.allocate(0), Block{});
  EXPECT_FALSE(cache.acquire(0, {.zeroed = true}));
  EXPECT_TRUE(cache.free({}));
  EXPECT_EQ(cache.stats(), Stats{});
}

TEST(Cache, DetectsDoubleStaleAndForeignFrees) {
  const auto inner = std::make_shared<Cache>(host_source());
  Cache cache(allocator_source(inner));
  const Block foreign = inner->allocate(100);
  EXPECT_TRUE(inner->free(foreign));
  const Block stale = cache.allocate(100);
  ASSERT_EQ(stale.address, foreign.address);
  EXPECT_FALSE(cache.free(foreign));
  EXPECT_TRUE(cache.free(stale));
  const auto refuses_forgeries = [&] {
    const Stats before = cache.stats();
    EXPECT_FALSE(cache.free(stale));
    EXPECT_FALSE(cache.free({stale.address, 0}));
    EXPECT_FALSE(cache.free({stale.address, ~std::uint64_t{0}}));
    EXPECT_EQ(cache.stats(), before);
  };
  refuses_forgeries();
  const Block live = cache.allocate(100);
  refuses_forgeries();
  EXPECT_FALSE(cache.free({live.address + 1, live.token}));
  EXPECT_TRUE(cache.free(live));
  EXPECT_EQ(cache.cache_stats().invalid_frees, 8U);
}

TEST(Cache, MovesABufferWithoutFreeingItTwice) {
  Cache cache(host_source());
  CacheBuffer first = cache.acquire(10);
  CacheBuffer second = cache.acquire(20);
  second = std::move(first);
  EXPECT_EQ(cache.stats().live_bytes, 10U);
  EXPECT_TRUE(cache.free(second.release()));
  second = {};
  EXPECT_EQ(cache.cache_stats().invalid_frees, 0U);
}

TEST(Cache, RefusesSourcesThatCannotServe) {
  EXPECT_THAT([] { Cache(std::shared_ptr<Source>()); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT(
      [] {
        Cache(CacheSources{sim_source(), host_source()});
      },
      fails_with(ErrorCode::invalid_configuration, "host-accessible"));
  Cache cache(sim_source());
  EXPECT_THAT([&] { return cache.acquire(1); }, fails_with(ErrorCode::not_accessible));
}

TEST(Cache, KeepsNothingOfAReadOnlySource) {
  Cache cache(std::make_shared<WatchedSource>(MiB, Kind::file));
  use_once(cache, 100);
  EXPECT_THAT([&] { return cache.acquire(100, {.zeroed = true}); },
              fails_with(ErrorCode::read_only));
  EXPECT_EQ(cache.source(true).meter().used(), 0U);
}

TEST(Cache, StandsOnAnotherAllocatorAndUnderOne) {
  const auto pool = std::make_shared<Pool>(host_source());
  const auto cache = std::make_shared<Cache>(allocator_source(pool));
  EXPECT_EQ(cache->name(), "cache(pool(host))");
  const Address address = use_once(*cache, 1000);
  EXPECT_EQ(use_once(*cache, 1000), address);
  EXPECT_EQ(pool->pool_stats().allocations, 1U);
  EXPECT_EQ(cache->stats().driver_calls, pool->stats().driver_calls);
  {
    Pool outer(allocator_source(cache));
    use_once(outer, 1000);
    EXPECT_EQ(cache->stats().live_bytes, outer.stats().reserved_bytes);
  }
  cache->trim();
  EXPECT_EQ(pool->stats().reserved_bytes, 0U);
}

TEST(Cache, HitsAndFreesWithNoHeapAllocation) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "sanitizers replace operator new";
  }
  Cache cache(host_source());
  use_once(cache, 100);
  const HeapFault fault(0);
  use_once(cache, 100);
  cache.trim();
  EXPECT_FALSE(HeapFault::fired());
}

TEST(Cache, ServesAForkedChildOnlyFromMemoryOfItsOwn) {
  Cache own(host_source());
  Cache shared(shm_source());
  const Address address = use_once(own, 100);
  use_once(shared, 100);
  EXPECT_TRUE(holds_in_child([&] { return use_once(own, 100) == address; }));
  EXPECT_TRUE(holds_in_child([&] {
    return testing::Value([&] { use_once(shared, 100); },
                          fails_with(ErrorCode::not_accessible, "after fork"));
  }));
}

#ifdef TENURE_ASAN
TEST(CacheDeathTest, ShowsAUseAfterFreeToAddressSanitizer) {
  Cache cache(host_source());
  auto* bytes = static_cast<volatile char*>(cache.acquire(100).host_pointer());
  EXPECT_DEATH(bytes[0] = 1, "use-after-poison");
  CacheBuffer again = cache.acquire(100);
  bytes[99] = 1;
  again = {};
  cache.trim();
  EXPECT_FALSE(__asan_address_is_poisoned(bytes));
}
#endif

}  // namespace
}  // namespace tenure::test
