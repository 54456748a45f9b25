// A loop that needs the same buffer at each step asks the system for it once.
#include <cstring>
#include <iostream>

#include <tenure/cache.hpp>
#include <tenure/registry.hpp>

int main() {
  const std::shared_ptr<tenure::Cache> cache = tenure::cache_for("cpu");
  for (int step = 0; step < 100; ++step) {
    const tenure::CacheBuffer buffer = cache->acquire(tenure::MiB, {.zeroed = true});
    std::memset(buffer.host_pointer(), step, buffer.size());
  }
  const tenure::CacheStats stats = cache->cache_stats();
  std::cout << cache->name() << ": " << stats << '\n';
  return stats.misses == 1 && stats.hits == 99 ? 0 : 1;
}
