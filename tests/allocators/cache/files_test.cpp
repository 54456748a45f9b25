// The cache and the registry on disk storages and mapped files.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "allocators/cache/watched_source.hpp"
#include "support/cuda.hpp"
#include "tenure/registry.hpp"

namespace tenure::test {
namespace {

TEST(CacheOnFiles, ReusesAndZeroesADiskStorage) {
  Cache cache(open_source("disk(dir=" + testing::TempDir() + ")"));
  set_contents(Buffer(cache, 4097).region(), std::string(4097, 'x'));
  const CacheBuffer buffer = cache.acquire(4097, {.zeroed = true, .host_accessible = false});
  EXPECT_EQ(contents(buffer.region()), std::string(4097, '\0'));
  EXPECT_EQ(cache.cache_stats().hits, 1U);
}

TEST(CacheOnFiles, MapsAFileAnewForEachRequestHoweverItsPathIsWritten) {
  const std::string name = "tenure-cache-" + std::to_string(::getpid());
  const std::string path = testing::TempDir() + name;
  std::ofstream(path) << "weights";
  const std::shared_ptr<Cache> cache = cache_for("file(path=" + path + ")");
  EXPECT_EQ(cache_for("FILE(path='" + testing::TempDir() + "./" + name + "')"), cache);
  EXPECT_EQ(cache_for("file(path=" + std::filesystem::relative(path).string() + ")"), cache);
  EXPECT_EQ(contents(cache->acquire(7).region()), "weights");
  EXPECT_EQ(contents(cache->acquire(7).region()), "weights");
  EXPECT_EQ(cache->cache_stats().hits, 0U);
  EXPECT_EQ(cache->stats().reserved_bytes, 0U);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace tenure::test
