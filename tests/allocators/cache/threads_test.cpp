#include <atomic>
#include <cstring>
#include <mutex>
#include <thread>

#include "allocators/cache/watched_source.hpp"
#include "support/child.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

TEST(CacheThreads, KeepContentsWhileOthersHitEvictAndTrim) {
  Cache cache(host_source(), {.limit = 8 * KiB, .per_size = 3});
  std::mutex mutex;
  std::vector<std::pair<CacheBuffer, char>> shared;
  const auto holds_only = [](const CacheBuffer& buffer, char mark) {
    const std::string_view bytes(static_cast<char*>(buffer.host_pointer()), buffer.size());
    return bytes.find_first_not_of(mark) == bytes.npos;
  };
  const auto work = [&](std::uint64_t number) {
    Random random(number);
    for (int step = 0; step < 3000; ++step) {
      const CacheRequest request{.zeroed = random.one_in(4), .bypass = random.one_in(30)};
      CacheBuffer buffer = cache.acquire(100 * (1 + random.below(12)), request, {number});
      EXPECT_TRUE(!request.zeroed || holds_only(buffer, 0));
      const auto mark = static_cast<char>(1 + random.below(100));
      std::memset(buffer.host_pointer(), mark, buffer.size());
      std::unique_lock guard(mutex);
      shared.emplace_back(std::move(buffer), mark);
      if (shared.size() > 20) {
        const auto [other, its_mark] = random.remove_one(shared);
        guard.unlock();
        EXPECT_TRUE(holds_only(other, its_mark));
      }
      if (random.one_in(200)) {
        cache.trim();
        cache.check();
      }
    }
  };
  { const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)}; }
  shared.clear();
  const CacheStats stats = cache.cache_stats();
  EXPECT_EQ(stats.live_bytes, 0U);
  EXPECT_EQ(stats.hits + stats.misses + stats.bypasses, 9000U);
  EXPECT_EQ(stats.invalid_frees, 0U);
}

// The lock is not recursive, so this would hang if it were held.
TEST(CacheThreads, HoldNoLockWhileTheSourceAllocatesOrReleases) {
  const auto source = std::make_shared<WatchedSource>(1000);
  int calls = 0;
  {
    Cache cache(source, {.limit = 600});
    source->on_allocate = [&] { return cache.check(), ++calls != 0; };
    source->on_release = [&](Address /*address*/) { cache.check(), ++calls; };
    use_once(cache, 400);
    use_once(cache, 500);  // evicts
    use_once(cache, 600);  // releases and retries
    EXPECT_TRUE(cache.acquire(1, {.bypass = true}));
    cache.trim();
  }
  EXPECT_EQ(calls, 9);
}

// A cache whose whole source is in one buffer, which a thread is in the middle of releasing.
class CacheMidRelease : public testing::Test {
 protected:
  CacheMidRelease() {
    source->on_release = [this](Address /*address*/) {
      begun = true;
      begun.notify_all();
      may_end.wait(false);
    };
    use_once(cache, 1000);
    releaser = std::jthread([this] { cache.trim(); });
    begun.wait(false);
  }

  void end_release() {
    may_end = true;
    may_end.notify_all();
  }

  std::atomic<bool> begun = false;
  std::atomic<bool> may_end = false;
  std::shared_ptr<WatchedSource> source = std::make_shared<WatchedSource>(1000);
  Cache cache{source};
  std::jthread releaser;
};

TEST_F(CacheMidRelease, WaitsForThatMemoryBeforeItRetries) {
  const std::jthread asker([&] { EXPECT_TRUE(cache.try_acquire(999)); });
  while (source->driver_calls() < 2) {
    std::this_thread::yield();
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // lets a retry come too early
  end_release();
}

TEST_F(CacheMidRelease, DoesNotWaitInAForkedChild) {
  EXPECT_TRUE(holds_in_child([&] { return !cache.try_allocate(999); }));
  end_release();
}

}  // namespace
}  // namespace tenure::test
