// Allocators that stand on one another.
#include "support/errors.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

TEST(Stacking, ASizeThatTheSourceCanNeverSupplyLeavesTheCacheAlone) {
  for (const char* spec : {"cache(persistent(max_size=8k))", "cache(streams(per_stream=8k))",
                           "cache(host(capacity=10000))"}) {
    const std::shared_ptr<Allocator> cache = open_allocator(spec);
    cache->free(cache->allocate(4096));
    EXPECT_THAT([&] { Buffer(*cache, 9000); }, fails_with<OutOfMemory>(ErrorCode::too_large));
    EXPECT_EQ(cache->stats().reserved_bytes, 4096U) << spec;
  }
}

TEST(Stacking, ATrimReachesTheBottom) {
  for (const char* spec : {"pool(cache)", "cache(pool)", "persistent(cache)", "streams(cache)"}) {
    const std::shared_ptr<Source> source = sim_source();
    const std::shared_ptr<Allocator> allocator = open_allocator(Spec::parse(spec), source);
    allocator->free(allocator->allocate(4096));
    allocator->trim();
    EXPECT_EQ(source->meter().used(), 0U) << spec;
  }
}

// The callback would wait for ever for a lock that its own thread holds.
TEST(Stacking, APressureCallbackMayUseWhatStandsOnItsPool) {
  for (const char* spec : {"pool", "pool(pool)", "pool(cache)", "cache", "persistent", "streams",
                           "streams(persistent)"}) {
    const auto pool = std::make_shared<Pool>(sim_source(), PoolOptions{.limit = 64 * MiB});
    const auto above = open_allocator(Spec::parse(spec), allocator_source(pool));
    const Buffer other(*pool, 16 * MiB);
    std::vector<Buffer> held;
    while (held.size() < 6) {
      held.emplace_back(*above, 4 * MiB);
    }
    int calls = 0;
    pool->on_pressure([&](std::size_t /*size*/) {
      EXPECT_FALSE(above->try_allocate(39 * MiB)) << "which must not call back again";
      ++calls;
      held.clear();
      above->trim();
      return true;
    });
    const Buffer large(*above, 32 * MiB);
    EXPECT_EQ(calls, 1) << spec;

    const Buffer rest(*pool, 16 * MiB);
    calls = 0;
    EXPECT_FALSE(above->try_allocate(16 * MiB));
    EXPECT_THAT(calls, testing::AllOf(testing::Ge(8), testing::Le(16))) << spec;
    pool->on_pressure([](std::size_t) -> bool { throw std::logic_error("no"); });
    EXPECT_THROW(Buffer(*above, 16 * MiB), std::logic_error) << spec;
    above->check();
  }
}

TEST(Stacking, APressureCallbackIsAskedWhenWhatStandsOnItsPoolFillsIt) {
  for (const char* spec : {"pool", "pool(pool)", "pool(cache)", "cache", "persistent", "streams"}) {
    for (const bool raises : {false, true}) {
      const auto pool = std::make_shared<Pool>(sim_source(), PoolOptions{.limit = 64 * MiB});
      const auto above = open_allocator(Spec::parse(spec), allocator_source(pool));
      Buffer held(*above, 48 * MiB);
      pool->on_pressure([&](std::size_t /*size*/) {
        raises ? pool->set_limit(128 * MiB) : void(held = {});
        above->trim();
        return true;
      });
      const Block block = above->try_allocate(32 * MiB);
      EXPECT_TRUE(block) << spec;
      above->free(block);
      above->check();
    }
  }
}

TEST(Stacking, APressureCallbackMayUseTheHandlesOfWhatStandsOnItsPool) {
  const auto pool = std::make_shared<Pool>(sim_source(), PoolOptions{.limit = 64 * MiB});
  PersistentPool slices(allocator_source(pool));
  StreamArenas arenas(allocator_source(pool));
  arenas.register_stream({});
  SliceHandle slice = (DryRun(slices), slices.allocate(40 * MiB));
  pool->on_pressure([&](std::size_t /*size*/) {
    arenas.reset();
    return slices.cleanup() + arenas.trim() != 0;
  });
  EXPECT_EQ(arenas.allocate(40 * MiB).size, 40 * MiB);
  EXPECT_EQ(slice.region().size, 40 * MiB);
  slice = {};
  EXPECT_EQ(arenas.allocate(40 * MiB).size, 40 * MiB);
}

}  // namespace
}  // namespace tenure::test
