// With very many blocks, the pool merges freed ranges late. Nobody may be able to tell.
#include <gtest/gtest.h>

#include "support/extents.hpp"
#include "support/random.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

TEST(PoolWithManyBlocks, KeepsThemApartAndKnowsWhichAreLive) {
  const auto pool = std::make_shared<Pool>(sim_source());
  const std::shared_ptr<PointerAllocator> pointers = by_pointer(pool);
  Random random(1);
  Extents taken;
  std::vector<Block> live;  // with no token if it was had by pointer
  const auto free = [&](Block block) {
    return block ? pool->free(block) : pointers->free(block.pointer()) != 0;
  };
  for (int step = 0; step < 60'000; ++step) {
    const std::size_t size = random.log_uniform(1, random.one_in(100) ? MiB : 16 * KiB);
    live.push_back(random.one_in(2) ? pool->allocate(size)
                                    : Block{reinterpret_cast<Address>(pointers->allocate(size))});
    ASSERT_TRUE(taken.add(live.back().address, size));
    if (live.size() > 40'000) {
      const Block block = random.remove_one(live);
      taken.remove(block.address);
      ASSERT_TRUE(free(block));
      ASSERT_FALSE(random.one_in(50) && free(block));
    }
  }
  pool->check();
  for (const Block block : live) {
    ASSERT_TRUE(free(block));
  }
  pool->trim();
  EXPECT_EQ(pool->stats().reserved_bytes, 0U);
}

TEST(PoolWithManyBlocks, ServesTheLastFreedBlockAtTheLimit) {
  Pool pool(sim_source(), {.limit = 10 * MiB});
  std::vector<Block> live;
  while (const Block block = pool.try_allocate(256)) {
    live.push_back(block);
  }
  ASSERT_EQ(live.size(), 10 * MiB / 256);
  pool.free(live[1234]);
  EXPECT_EQ(pool.try_allocate(256).address, live[1234].address);
}

}  // namespace
}  // namespace tenure::test
