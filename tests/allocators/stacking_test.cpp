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

}  // namespace
}  // namespace tenure::test
