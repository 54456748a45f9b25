// The pool's limit, trim and placement, and the false out-of-memory errors of other allocators.
#include "base/poison.hpp"
#include "support/errors.hpp"
#include "support/names.hpp"
#include "support/pools.hpp"

namespace tenure::test {
namespace {

class PagedPool : public testing::TestWithParam<std::string> {
 protected:
  Pool& open(std::size_t limit = unlimited) {
    return pool_.emplace(open_source(GetParam()), PoolOptions{.limit = limit});
  }

  void TearDown() override { pool_->check(); }

 private:
  std::optional<Pool> pool_;
};

INSTANTIATE_TEST_SUITE_P(Pools, PagedPool, testing::Values("sim", "sim(views=off)"), name_of);

TEST_P(PagedPool, ServesALargeBlockAgainAfterSmallOnesTookPartOfItsPlace) {
  constexpr std::size_t large = 11'643'387'904;
  Pool& pool = open(16 * GiB);
  pool.free(pool.allocate(large));
  std::vector<Buffer> kept;
  while (pool.stats().live_bytes < 499'000'000) {
    const Buffer spacer(pool, 100 * MiB * (kept.size() + 1));
    kept.emplace_back(pool, (11 + kept.size() % 8) * 1'000'000);
  }
  EXPECT_TRUE(pool.try_allocate(large));
}

TEST_P(PagedPool, StaysNearTheLargestStepAsTheBatchSizeChanges) {
  Pool& pool = open();
  for (const std::size_t batch : {1001, 1021, 1023}) {
    std::vector<Buffer> layers;
    for (std::size_t layer = 1; layer <= 20; ++layer) {
      layers.emplace_back(pool, batch * layer * 4096);
    }
  }
  EXPECT_LE(pool.stats().peak_reserved_bytes, pool.stats().peak_live_bytes + 2 * MiB);
}

TEST_P(PagedPool, ServesMoreThanItsLargestFreedBlock) {
  Pool& pool = open(80 * GiB);
  pool.free(pool.allocate(60 * GiB));
  EXPECT_TRUE(pool.try_allocate(70 * GiB));
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 70 * GiB);
}

TEST_P(PagedPool, UsesEveryFreePageAtTheLimit) {
  Pool& pool = open(4 * GiB);
  const std::vector<Buffer> kept = make_holes(pool, 1024, 2 * MiB);
  EXPECT_FALSE(pool.try_allocate(2 * GiB + 1));
  EXPECT_TRUE(pool.try_allocate(2 * GiB));
  EXPECT_FALSE(pool.try_allocate(1));
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 4 * GiB);
}

TEST_P(PagedPool, TrimsPagesBetweenLiveBlocksAndTakesThemBackOnDemand) {
  Pool& pool = open();
  const std::vector<Buffer> kept = make_holes(pool, 4, 10 * MiB);
  EXPECT_EQ(pool.trim(61 * MiB), 20 * MiB);
  EXPECT_EQ(pool.trim(), 20 * MiB);
  EXPECT_EQ(pool.trim(), 0U);
  const Buffer again(pool, 3 * MiB);
  EXPECT_EQ(pool.stats().reserved_bytes, 44 * MiB);
}

TEST_P(PagedPool, GathersTinyBlocksSoThatTheyPinFewPages) {
  Pool& pool = open();
  std::vector<Buffer> tiny;
  for (int round = 0; round < 2; ++round) {
    std::vector<Buffer> large;
    for (int i = 0; i < 200; ++i) {
      large.emplace_back(pool, 4 * MiB);
      tiny.emplace_back(pool, 512);
    }
  }
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 2 * MiB);
}

TEST_P(PagedPool, ExplainsALimitBelowOnePage) {
  Pool& pool = open(MiB);
  EXPECT_THAT(
      [&] { Buffer(pool, 1); },
      fails_with<OutOfMemory>(ErrorCode::too_large, "1.00 MiB, taken in steps of 2.00 MiB"));
  EXPECT_EQ(pool.pool_stats().failed_allocations, 1U);
}

TEST_P(PagedPool, UsesWhatIsLeftOfItsLastPageAtTheLimit) {
  Pool& pool = open(6 * MiB);
  const std::vector<Buffer> kept = make_holes(pool, 1, 2 * MiB);
  const Buffer odd(pool, 3 * MiB);
  EXPECT_TRUE(pool.try_allocate(256));
}

TEST(Pool, StitchesTheRestOfItsLastPageAtTheLimit) {
  Pool pool(sim_source(), {.limit = 8 * MiB});
  Buffer first(pool, 2 * MiB);
  const Buffer second(pool, 4 * MiB + 256);
  first = {};
  EXPECT_TRUE(pool.try_allocate(3 * MiB));
  pool.check();
}

TEST(Pool, ServesWhatIsLeftOfASourceThatOthersShare) {
  const std::shared_ptr<Source> source = sim_source({.capacity = 100 * MiB});
  Pool pool(source);
  const std::vector<Buffer> kept = make_holes(pool, 2, 2 * MiB);
  const Storage other = source->allocate(90 * MiB);
  EXPECT_TRUE(pool.try_allocate(6 * MiB));
  EXPECT_FALSE(pool.try_allocate(1));
}

TEST(Pool, WithoutVirtualMemoryGivesBackFreeStoragesToMakeRoom) {
  Pool pool(sim_source({.capacity = 100 * MiB, .virtual_memory = false}));
  std::vector<Buffer> cached;
  cached.emplace_back(pool, 40 * MiB);
  cached.emplace_back(pool, 40 * MiB);
  cached.clear();
  EXPECT_TRUE(pool.try_allocate(50 * MiB));
  EXPECT_EQ(pool.stats().reserved_bytes, 50 * MiB);
}

TEST(Pool, WithoutVirtualMemoryLeavesNoTrailBehindAGrowingBlock) {
  Pool pool(sim_source({.virtual_memory = false}));
  for (std::size_t size = 2 * MiB; size < GiB; size += 2 * MiB) {
    pool.free(pool.allocate(size));
  }
  EXPECT_LT(overhead(pool), 3.1);
}

TEST(Pool, NeedsASource) {
  EXPECT_THAT([] { Pool(nullptr); }, fails_with(ErrorCode::invalid_argument, "source"));
}

#ifdef TENURE_ASAN
TEST(PoolDeathTest, ShowsAUseAfterFreeToAddressSanitizer) {
  Pool pool(shm_source(), {.decay = false});  // or the fork would unmap the free pages
  const std::vector<Buffer> kept = make_holes(pool, 2, 20 * MiB);
  for (const std::size_t size : {100UL, 40 * MiB}) {
    const Block block = pool.allocate(size);
    pool.free(block);
    EXPECT_DEATH(*static_cast<volatile char*>(block.pointer()) = 1, "use-after-poison");
  }
}
#endif

}  // namespace
}  // namespace tenure::test
