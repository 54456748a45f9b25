#include "tenure/registry.hpp"

#include <cstdlib>
#include <thread>

#include "allocators/cache/watched_source.hpp"
#include "support/child.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

TEST(CacheRegistry, GivesOneCacheForStringsThatMeanTheSame) {
  for (const char* device : {"cpu", " CPU ", "host:0", "host()"}) {
    EXPECT_EQ(cache_for(device), cache_for("host")) << device;
  }
  EXPECT_EQ(cache_for("sim(capacity=1g, views=off)"), cache_for("sim(views=No,capacity=1024MiB)"));
  EXPECT_NE(cache_for("sim(capacity=1g)"), cache_for("sim(capacity=2g)"));
  EXPECT_EQ(cache_for("pool(cpu)"), cache_for("pool(host)"));
  EXPECT_NE(cache_for("sim"), cache_for("host"));
  const Address address = use_once(*cache_for("cpu"), 12345);
  EXPECT_EQ(use_once(*cache_for("host"), 12345), address);
}

TEST(CacheRegistry, RefusesWhatIsNoSource) {
  for (const char* device : {"", "hots", "host:1", "host(capacity=much)", "host(", "host(sim)"}) {
    EXPECT_THAT([&] { cache_for(device); }, fails_with(ErrorCode::invalid_configuration)) << device;
  }
}

TEST(CacheRegistry, GivesEachCudaDeviceTwoSources) {
  NEEDS_TWO_DEVICES();
  EXPECT_EQ(cache_for("gpu"), cache_for("cuda:0"));
  EXPECT_EQ(cache_for("cuda"), cache_for("GPU:0"));
  EXPECT_EQ(cache_for("gpu:1"), cache_for("cuda:1"));
  const std::shared_ptr<Cache> cache = cache_for("cuda:1");
  EXPECT_EQ(cache->acquire(64).region().place, (Place{Kind::unified, 1}));
  EXPECT_EQ(Buffer(*cache, 64).region().place, (Place{Kind::cuda, 1}));
  EXPECT_EQ(cache->trim(), 128U);
}

TEST(CacheRegistry, GivesADeviceWithNoUnifiedMemoryOneSource) {
  NEEDS_STAND_IN();
  constexpr int managed_memory = 83;  // CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
  STAND_IN(set_attribute)(0, managed_memory, 0);
  EXPECT_EQ(cache_for("gpu(capacity=77m)")->name(), "cache(cuda:0)");
}

TEST(CacheRegistry, GivesRacingThreadsTheSameCaches) {
  std::array<std::vector<std::shared_ptr<Cache>>, 3> found;
  const auto work = [&](std::size_t number) {
    for (int capacity = 100; capacity < 300; ++capacity) {
      found[number].push_back(cache_for("sim(capacity=" + std::to_string(capacity) + ")"));
    }
  };
  { const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)}; }
  EXPECT_EQ(found[0], found[1]);
  EXPECT_EQ(found[0], found[2]);
}

TEST(CacheRegistry, GivesAForkedChildANewCacheWhereItsParentsIsOfNoUse) {
  const std::shared_ptr<Cache> host = cache_for("host");
  const std::shared_ptr<Cache> shm = cache_for("shm");
  EXPECT_TRUE(holds_in_child([&] {
    const std::shared_ptr<Cache> own = cache_for("shm");
    return cache_for("host") == host && own != shm && cache_for("shm") == own && own->acquire(64);
  }));
}

// The handler is older than the cache, so it runs after any destructor that the cache might have.
void exit_with_cached_device_memory() {
  std::atexit([] {
    const bool intact = cache_for("gpu")->cached_buffers(77, false) == 1;
    std::_Exit(intact && *STAND_IN(take_violations)() == '\0' ? 0 : 1);
  });
  use_once(*cache_for("gpu"), 77);
  STAND_IN(begin_shutdown)();
  std::exit(2);
}

TEST(CacheRegistryDeathTest, IsIntactAtExitAndCallsNoDriver) {
  NEEDS_STAND_IN();
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, which may use CUDA
  EXPECT_EXIT(exit_with_cached_device_memory(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenure::test
