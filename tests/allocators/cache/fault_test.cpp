// Running out of room, and every other way for a source or the heap to fail.
#include "allocators/cache/watched_source.hpp"
#include "support/errors.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

TEST(CacheRoom, ReleasesWhatIsCachedAtAnotherSizeAndRetries) {
  Cache cache(sim_source({.capacity = 100 * MiB}));
  use_once(cache, 80 * MiB);
  const Buffer buffer(cache, 50 * MiB);
  EXPECT_EQ(cache.stats().reserved_bytes, 50 * MiB);
  EXPECT_EQ(cache.cache_stats().failed_allocations, 0U);
}

TEST(CacheRoom, FailsAtOnceForWhatCanNeverFitAndLeavesTheCacheAlone) {
  Cache cache(std::make_shared<WatchedSource>(100 * MiB));
  const Address cached = use_once(cache, 80 * MiB);
  const Stats before = cache.stats();
  // Doubled, as in a key, the third wraps round to the cached size.
  for (const std::size_t size : {100 * MiB + 1, TiB, unlimited / 2 + 1 + 80 * MiB, unlimited}) {
    EXPECT_FALSE(cache.try_acquire(size));
    EXPECT_THAT([&] { return cache.acquire(size); }, fails_with<OutOfMemory>(ErrorCode::too_large));
    EXPECT_THAT([&] { use_once(cache, size); }, fails_with<OutOfMemory>(ErrorCode::too_large));
  }
  EXPECT_EQ(cache.stats(), before);
  EXPECT_EQ(use_once(cache, 80 * MiB), cached);
}

TEST(CacheRoom, TriesExactlyOnceMoreThenSaysWhyAndCarriesOn) {
  Cache cache(std::make_shared<WatchedSource>(100 * MiB));
  const Buffer live(cache, 60 * MiB);
  use_once(cache, 10 * MiB);
  EXPECT_THAT([&] { use_once(cache, 50 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory,
                                      "cannot allocate 50.00 MiB. The most from null is 100.00 "
                                      "MiB, and 60.00 MiB are live. Releasing the 10.00 MiB"));
  EXPECT_EQ(cache.stats().driver_calls, 4U);
  EXPECT_EQ(cache.stats().live_bytes, 60 * MiB);
  EXPECT_NE(use_once(cache, 40 * MiB), 0U);
}

TEST(CacheRoom, ReportsTheFirstErrorWhenTheRetryFailsToo) {
  const auto source = std::make_shared<WatchedSource>();
  Cache cache(source);
  int calls = 0;
  source->on_allocate = [&]() -> bool {
    throw OutOfMemory(ErrorCode::out_of_memory, "failure " + std::to_string(++calls));
  };
  EXPECT_THAT([&] { return cache.acquire(1); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "failure 1"));
  EXPECT_FALSE(cache.try_allocate(1));
  EXPECT_EQ(calls, 4);

  source->on_allocate = [&] { return ++calls == 5 ? false : throw Error(ErrorCode::driver, ""); };
  EXPECT_THAT([&] { use_once(cache, 1); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "did not help"));
}

TEST(CacheRoom, LeavesTheCacheAloneWhereReleasingItCannotHelp) {
  const auto source = std::make_shared<WatchedSource>();
  Cache cache(source);
  use_once(cache, 100);
  source->on_allocate = []() -> bool { throw OutOfMemory(ErrorCode::too_large, "never"); };
  EXPECT_THAT([&] { use_once(cache, 1); }, fails_with<OutOfMemory>(ErrorCode::too_large, "never"));
  source->on_allocate = []() -> bool { throw Error(ErrorCode::driver, "broken"); };
  EXPECT_THAT([&] { use_once(cache, 1); }, fails_with(ErrorCode::driver, "broken"));
  EXPECT_EQ(cache.stats().driver_calls, 3U);
  EXPECT_EQ(cache.cached_buffers(100, true), 1U);
}

TEST(CacheRoom, JudgesEachRequestByItsOwnSource) {
  Cache cache(CacheSources{.host_accessible = null_source({.capacity = 100}),
                           .others = sim_source({.capacity = 1000})});
  EXPECT_THAT([&] { return cache.acquire(101); }, fails_with<OutOfMemory>(ErrorCode::too_large));
  EXPECT_TRUE(cache.acquire(101, {.host_accessible = false}));
  EXPECT_EQ(cache.capacity(), 1000U);
}

// Hits, misses, both kinds of eviction, a bypass, a retry, and enough keys to grow the table.
// Returns the requests that threw, each of which it then made again.
int run_cache_workload(Cache& cache) {
  int failures = 0;
  std::array<CacheBuffer, 3> live;
  for (std::size_t step = 0; step < 70; ++step) {
    const std::size_t size = step == 65 ? 9500 : step < 15 ? 100 : step;
    const CacheRequest request{.bypass = step % 11 == 0};
    try {
      live[step % 3] = cache.acquire(size, request);
    } catch (const std::exception&) {
      ++failures;
      cache.check();
      live[step % 3] = cache.acquire(size, request);
    }
    if (step % 7 == 6) {
      live = {};
    }
  }
  return failures;
}

constexpr CacheOptions sweep_options{.limit = 1500, .per_size = 2};

TEST(CacheFaults, SurvivesTheFailureOfEachSourceCall) {
  for (const bool throws : {false, true}) {
    std::size_t nth = 0;
    for (bool fired = true; fired; ++nth) {
      const auto source = std::make_shared<WatchedSource>(10'000);
      source->on_allocate = [&, calls = std::size_t{0}]() mutable {
        fired = calls >= nth;
        return calls++ != nth || (throws ? throw Error(ErrorCode::driver, "injected") : false);
      };
      Cache cache(source, sweep_options);
      EXPECT_LE(run_cache_workload(cache), 1);
      cache.check();
      EXPECT_EQ(cache.stats().reserved_bytes, source->meter().used());
      cache.trim();
      ASSERT_EQ(source->meter().used(), 0U) << "call " << nth;
    }
    EXPECT_GT(nth, 55U);
  }
}

TEST(CacheFaults, SurvivesTheFailureOfEachHeapAllocation) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "sanitizers replace operator new";
  }
  std::size_t nth = 0;
  for (bool fired = true; fired; ++nth) {
    const auto source = std::make_shared<WatchedSource>(10'000);
    Cache cache(source, sweep_options);
    int failures = 0;
    {
      const HeapFault fault(nth);
      failures = run_cache_workload(cache);
      fired = HeapFault::fired();
    }
    EXPECT_EQ(failures, fired ? 1 : 0);
    cache.check();
    cache.trim();
    ASSERT_EQ(source->meter().used(), 0U) << "allocation " << nth;
  }
  EXPECT_GT(nth, 150U);
}

}  // namespace
}  // namespace tenure::test
