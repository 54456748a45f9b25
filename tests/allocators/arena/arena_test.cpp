// The arena's typed interface.
#include "tenure/arena.hpp"

#include <cstring>
#include <thread>

#include "base/poison.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/loopback_agent.hpp"
#include "tenure/null.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

using testing::HasSubstr;

class TenPages : public testing::Test {
 protected:
  static constexpr std::size_t page = 4096;

  void TearDown() override {
    arena.check();
    EXPECT_EQ(arena.free_pages(), 10U);
  }

  Arena arena{host_source()->allocate(10 * page), {.page_size = page}};
  const Address base = arena.storage().address();
};

TEST_F(TenPages, StartAtTheBaseAndAreAdjacent) {
  const ArenaBuffer two = arena.allocate(2 * page);
  const ArenaBuffer three = arena.allocate(3 * page);
  EXPECT_EQ(two.address(), base);
  EXPECT_EQ(two.offset(), 0U);
  EXPECT_EQ(three.address(), base + 2 * page);
  EXPECT_EQ(three.offset(), 2 * page);
}

TEST_F(TenPages, ServeTenAndNotEleven) {
  EXPECT_EQ(arena.allocate(10 * page).size(), 10 * page);
  for (const std::size_t size : {11 * page, 10 * page + 1, unlimited - page, unlimited}) {
    EXPECT_THAT([&] { return arena.allocate(size); },
                fails_with<OutOfMemory>(ErrorCode::too_large));
    EXPECT_FALSE(arena.try_allocate(size));
  }
}

TEST_F(TenPages, AreUsedAgainOnceDropped) {
  EXPECT_EQ(arena.allocate(6 * page).address(), base);
  EXPECT_EQ(arena.allocate(6 * page).address(), base);
}

TEST_F(TenPages, AreFilledByFiveAndFive) {
  const std::array halves{arena.allocate(5 * page), arena.allocate(5 * page)};
  EXPECT_THAT([&] { return arena.allocate(1); }, fails_with<OutOfMemory>(ErrorCode::out_of_memory));
}

TEST_F(TenPages, ReportTheSizeThatWasAskedFor) {
  for (const std::size_t size : {1, 4095, 4097}) {
    const ArenaBuffer buffer = arena.allocate(size);
    EXPECT_EQ(buffer.size(), size);
    EXPECT_EQ(buffer.view().size(), size);
    EXPECT_EQ(arena.stats().live_bytes, size);
  }
}

TEST_F(TenPages, ServeFivePagesAndAByteOnce) {
  const ArenaBuffer first = arena.allocate(5 * page + 1);
  EXPECT_FALSE(arena.try_allocate(5 * page + 1));
}

TEST_F(TenPages, AreFilledByFiveTimesAPageAndAByte) {
  std::array<ArenaBuffer, 5> buffers;
  for (ArenaBuffer& buffer : buffers) {
    buffer = arena.allocate(4097);
  }
  EXPECT_FALSE(arena.try_allocate(1));
}

TEST_F(TenPages, RejectSizeZero) {
  EXPECT_THAT([&] { return arena.allocate(0); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([&] { return arena.try_allocate(0); }, fails_with(ErrorCode::invalid_argument));
}

TEST_F(TenPages, ExplainARefusalAndChangeNothing) {
  ArenaBuffer first = arena.allocate(4 * page);
  const ArenaBuffer second = arena.allocate(3 * page);
  first.reset();
  const Stats before = arena.stats();
  EXPECT_THAT([&] { return arena.allocate(5 * page); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory,
                                      "28.00 KiB are free, and the largest free run is 16.00 KiB"));
  EXPECT_EQ(arena.stats(), before);
  EXPECT_EQ(arena.allocate(4 * page).address(), base);
}

TEST_F(TenPages, DescribeOneBufferOnly) {
  const ArenaBuffer first = arena.allocate(page);
  const ArenaBuffer second = arena.allocate(page);
  EXPECT_EQ(second.region(), (Region{{Kind::host}, base + page, page}));
  EXPECT_EQ(second.view().region(), second.region());
  EXPECT_THAT([&] { second.view().subview(1, page); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_THAT([&] { second.descriptor(); }, fails_with(ErrorCode::not_registered));

  LoopbackAgent agent;
  arena.storage().register_with(agent);
  const Descriptor expected{.agent = "loopback", .address = base + page, .size = page};
  EXPECT_EQ(second.descriptor(), expected);
  EXPECT_EQ(second.view().descriptor("loopback"), expected);
}

TEST_F(TenPages, StayTakenWhileAViewLasts) {
  View part = arena.allocate(6 * page).view().subview(page, 16);
  EXPECT_EQ(arena.free_pages(), 4U);
  fill(part, 7);
  EXPECT_EQ(*static_cast<char*>(part.host_pointer()), 7);
  part = {};
}

TEST_F(TenPages, GiveViewsToSeveralThreadsAtOnce) {
  for (int round = 0; round < 100; ++round) {
    std::array<View, 2> views;
    ArenaBuffer buffer = arena.allocate(page);
    {
      const std::jthread other([&] { views[0] = buffer.view(); });
      views[1] = buffer.view();
    }
    buffer.reset();
    views.at(round % 2) = {};
    EXPECT_EQ(arena.free_pages(), 9U);
  }
}

TEST_F(TenPages, AreSharedByCopiesAndByTheCommonInterface) {
  const Arena copy = arena;  // NOLINT(performance-unnecessary-copy-initialization)
  const ArenaBuffer first = copy.allocate(page);
  const Buffer second(*arena.allocator(), page);
  EXPECT_EQ(second.address(), base + page);
  EXPECT_EQ(arena.free_pages(), 8U);
}

TEST_F(TenPages, Print) {
  const ArenaBuffer buffer = arena.allocate(page);
  EXPECT_THAT(testing::PrintToString(arena), HasSubstr("9 of 10 pages of 4.00 KiB are free"));
  EXPECT_THAT(testing::PrintToString(buffer), HasSubstr("offset 0"));
  EXPECT_EQ(testing::PrintToString(ArenaBuffer()), "empty arena buffer");
}

TEST(ArenaGeometry, RoundsDownToWholePages) {
  const Arena arena(host_source()->allocate(18 * 4096 - 1));
  EXPECT_EQ(arena.pages(), 17U);
  EXPECT_FALSE(arena.try_allocate(17 * 4096 + 1));
  EXPECT_TRUE(arena.try_allocate(17 * 4096));
}

TEST(ArenaGeometry, ServesAllOfAnyNumberOfPages) {
  for (const std::size_t pages : {1, 17, 1000, 699'050, 1 << 30}) {
    const Arena arena(null_source(), pages, {.page_size = 1});
    EXPECT_TRUE(arena.try_allocate(pages));
  }
}

TEST(ArenaGeometry, IsCheckedBeforeTheSourceIsAsked) {
  const std::shared_ptr<Source> source = null_source();
  const auto refuses = [&](std::size_t size, std::size_t page, const char* words) {
    EXPECT_THAT([&] { Arena(source, size, {.page_size = page}); },
                fails_with(ErrorCode::invalid_configuration, words));
  };
  refuses(MiB, 0, "power of two");
  refuses(MiB, 3000, "power of two");
  refuses(4095, 4096, "less than one page");
  refuses(Arena::max_pages + 1, 1, "at most 1073741824 pages");
  EXPECT_EQ(source->driver_calls(), 0U);
  EXPECT_THAT([] { Arena(nullptr, MiB); }, fails_with(ErrorCode::invalid_argument));
}

TEST(ArenaLifetime, BuffersAndViewsKeepTheStorage) {
  const std::shared_ptr<Source> source = host_source();
  std::optional<Arena> arena(std::in_place, source, MiB);
  ArenaBuffer buffer = arena->allocate(100);
  View view = arena->allocate(100);
  arena.reset();
  std::memset(buffer.host_pointer(), 1, 100);
  buffer = {};
  fill(view, 1);
  EXPECT_EQ(source->meter().used(), MiB);
  view = {};
  EXPECT_EQ(source->meter().used(), 0U);
}

TEST(ArenaLifetime, AChildAllocatesOnlyFromMemoryOfItsOwn) {
  const Arena own(host_source(), MiB);
  const Arena shared(shm_source(), MiB);
  EXPECT_TRUE(holds_in_child([&] {
    const auto refused = fails_with(ErrorCode::not_accessible, "after fork");
    return own.try_allocate(1) && testing::Value([&] { return shared.try_allocate(1); }, refused) &&
           testing::Value([&] { return shared.allocator()->try_allocate(1); }, refused);
  }));
  EXPECT_TRUE(shared.try_allocate(1));
}

TEST(ArenaOnReadOnlyMemory, HasBuffersButNoCommonInterface) {
  const Region file{{Kind::file}, TiB, MiB};
  const Arena arena(Storage(file, nullptr));
  EXPECT_THAT([&] { arena.allocator(); }, fails_with(ErrorCode::invalid_configuration));
  EXPECT_THAT([&] { arena_allocator(view_source(file), MiB); },
              fails_with(ErrorCode::invalid_configuration, "read-only"));
  EXPECT_EQ(arena.pages(), 256U);
}

TEST(ArenaBlocks, DoubleStaleAndForeignFreesChangeNothing) {
  const std::shared_ptr<Allocator> arena = arena_allocator(sim_source(), MiB);
  const std::shared_ptr<Allocator> inner = arena_allocator(allocator_source(arena), 8192);
  const Block foreign = inner->allocate(8192);
  const Block stale = arena->allocate(4096);
  EXPECT_TRUE(arena->free(stale));
  EXPECT_FALSE(arena->free(stale));
  const Block live = arena->allocate(4096);
  const Stats before = arena->stats();
  for (const Block bad : {stale, foreign, Block{live.address, 0}, Block{live.address, unlimited},
                          Block{live.address + 256, live.token}}) {
    EXPECT_FALSE(arena->free(bad));
  }
  EXPECT_FALSE(arena->allocate(0));
  EXPECT_TRUE(arena->free({}));
  EXPECT_EQ(arena->stats(), before);
  EXPECT_TRUE(arena->free(live));
}

#ifdef TENURE_ASAN
TEST(ArenaDeathTest, AUseAfterFreeIsReported) {
  const Arena arena(host_source(), MiB);
  auto* const bytes = static_cast<volatile char*>(arena.allocate(100).host_pointer());
  EXPECT_DEATH(*bytes = 1, "use-after-poison");
  const ArenaBuffer again = arena.allocate(100);
  *bytes = 1;
}
#endif

}  // namespace
}  // namespace tenure::test
