#include <optional>

#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/pools.hpp"

namespace tenure::test {
namespace {

class Growing : public testing::TestWithParam<std::string> {
 protected:
  void TearDown() override { pool->check(); }

  std::shared_ptr<Source> source = open_source(GetParam());
  TestStream stream{source->place()};
  TestStream other{source->place()};
  std::shared_ptr<Pool> pool = std::make_shared<Pool>(source, PoolOptions{.limit = 64 * MiB});
};

INSTANTIATE_TEST_SUITE_P(Sources, Growing, testing::Values("cuda", "shm", "host"),
                         [](const auto& param) { return param.param; });

TEST_P(Growing, KeepsItsAddressAndBytesAsItGrowsAndShrinks) {
  GrowingBuffer buffer(pool, 8 * GiB);
  const Address address = buffer.address();
  EXPECT_EQ(pool->stats().reserved_bytes, 0U);
  std::vector<Buffer> between;
  for (std::size_t step = 0; step < 10; ++step) {
    buffer.resize((step + 1) * 3 * MiB, stream);
    fill(buffer.region().subregion(step * 3 * MiB, 3 * MiB), static_cast<char>('a' + step), stream);
    between.emplace_back(*pool, 2 * MiB);
  }
  EXPECT_EQ(pool->stats().live_bytes, 50 * MiB);
  EXPECT_EQ(pool->stats().reserved_bytes, 50 * MiB);
  buffer.resize(7 * MiB, stream);
  pool->trim();
  EXPECT_EQ(source->meter().used(), 28 * MiB);
  EXPECT_EQ(buffer.address(), address);
  EXPECT_EQ(first_byte(buffer.region(), stream), 'a');
  EXPECT_EQ(last_byte(buffer.region(), stream), 'c');
}

TEST_P(Growing, DiscardsWholePagesFromItsMiddle) {
  GrowingBuffer buffer(pool, GiB);
  buffer.resize(15 * MiB, stream);
  fill(buffer.region(), 'g', stream);
  buffer.discard(MiB, 8 * MiB, stream);
  buffer.discard(4 * MiB, 8 * MiB, stream);
  EXPECT_EQ(pool->stats().live_bytes, 5 * MiB);
  use_and_free(*pool, 58 * MiB, other);
  pool->trim();
  EXPECT_EQ(source->meter().used(), 6 * MiB);
  EXPECT_EQ(pool->reserved_regions(),
            (std::vector<Region>{{pool->place(), buffer.address(), 2 * MiB},
                                 {pool->place(), buffer.address() + 12 * MiB, 4 * MiB}}));
  EXPECT_EQ(first_byte(buffer.region(), stream), 'g');
  EXPECT_EQ(last_byte(buffer.region(), stream), 'g');
  EXPECT_EQ(pool->backing_of(buffer.region().subregion(14 * MiB, 1).pointer()).allocations, 2U);
  EXPECT_THROW(buffer.resize(20 * MiB, stream), Error);
  EXPECT_THROW(buffer.discard(14 * MiB, 2 * MiB, stream), Error);
}

TEST_P(Growing, TradesPagesWithThePoolsBlocksInStreamOrder) {
  GrowingBuffer buffer(pool, GiB);
  use_and_free(*pool, 40 * MiB, other);
  buffer.resize(40 * MiB, stream);
  fill(buffer.region(), 'g', stream);
  EXPECT_EQ(pool->stats().peak_reserved_bytes, 40 * MiB);
  buffer.resize(MiB, stream);
  buffer.resize(20 * MiB, other);
  fill(buffer.region().subregion(MiB, 19 * MiB), 'h', other);
  buffer.resize(0, other);
  use_and_free(*pool, 64 * MiB, stream);
  EXPECT_EQ(source->meter().used(), 64 * MiB);
}

TEST_P(Growing, EachStreamThatGrowsIntoAPageComesAfterItsEarlierOwner) {
  GrowingBuffer buffer(pool, GiB);
  use_and_free(*pool, 64 * MiB, {});
  buffer.resize(MiB, stream);
  buffer.resize(2 * MiB, other);
  fill(buffer.region().subregion(MiB, MiB), 'g', other);
  EXPECT_EQ(last_byte(buffer.region(), other), 'g');
}

TEST_P(Growing, ARefusalChangesNothing) {
  GrowingBuffer buffer(pool, GiB);
  buffer.resize(10 * MiB, stream);
  const Buffer block(*pool, 30 * MiB);
  const Stats before = pool->stats();
  EXPECT_THAT([&] { buffer.resize(40 * MiB); }, fails_with<OutOfMemory>(ErrorCode::out_of_memory));
  EXPECT_THAT([&] { buffer.resize(GiB + 1); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_EQ(buffer.size(), 10 * MiB);
  EXPECT_EQ(pool->stats(), before);
  EXPECT_TRUE(buffer.try_resize(34 * MiB));
}

TEST_P(Growing, TakesItsAddressesInANewPoolWhoseLimitIsBelowAPage) {
  pool->set_limit(0);
  GrowingBuffer buffer(pool, GiB);
  EXPECT_FALSE(buffer.try_resize(1));
  EXPECT_EQ(source->meter().used(), 0U);
  pool->set_limit(4 * MiB);
  EXPECT_TRUE(buffer.try_resize(4 * MiB));
}

TEST_P(Growing, GivesEverythingBackWhenDestroyedWithWorkQueued) {
  std::optional<GrowingBuffer> buffer(std::in_place, pool, GiB);
  buffer->resize(10 * MiB, stream);
  fill(buffer->region(), 1, stream);
  buffer.reset();
  EXPECT_EQ(pool->stats().live_bytes, 0U);
  use_and_free(*pool, 10 * MiB, other);
  EXPECT_EQ(pool->stats().peak_reserved_bytes, 10 * MiB);
}

TEST(GrowingInACapture, MayGrowIntoWhatAnotherGaveUpButNotShrink) {
  const TestStream stream;
  const auto pool = std::make_shared<Pool>(cuda_source(), PoolOptions{.limit = 64 * MiB});
  const Buffer sliver(*pool, MiB);
  GrowingBuffer other(pool, GiB);
  GrowingBuffer buffer(pool, GiB);
  other.resize(62 * MiB);
  fill(other.region(), 1);
  other.resize(0);
  GraphMemory memory(pool);
  const GraphCapture capture(memory, stream);
  TestGraph graph(stream);
  use_and_free(*pool, MiB / 2, stream);
  buffer.resize(60 * MiB, stream);
  fill(buffer.region(), 'g', stream);
  EXPECT_THAT([&] { buffer.resize(0, stream); }, fails_with(ErrorCode::operation_failed, "shrink"));
  graph.end();
  graph.launch(stream);
  EXPECT_EQ(last_byte(buffer.region(), stream), 'g');
}

TEST(GrowingInACapture, ComesBackAtTheNextTrimIfDestroyedThereEvenWithoutWaits) {
  const auto pool = std::make_shared<Pool>(cuda_source(), PoolOptions{.wait = false});
  GraphMemory memory(pool);
  {
    const GraphCapture capture(memory);
    GrowingBuffer buffer(pool, GiB);
    buffer.resize(8 * MiB);
    fill(buffer.region(), 1);
  }
  EXPECT_EQ(pool->pool_stats().pending_bytes, 8 * MiB);
  EXPECT_EQ(pool->trim(), 8 * MiB);
}

TEST(GrowingSetUp, SaysWhatItNeeds) {
  const auto open = [](const char* spec, std::size_t size) {
    return [=] { GrowingBuffer(as_pool(open_allocator(spec)), size); };
  };
  EXPECT_THAT(open("pool(null)", GiB), fails_with(ErrorCode::invalid_configuration, "virtual"));
  EXPECT_THAT(open("pool(host)", 0), fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT(open("pool(host)", unlimited),
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "addresses"));
  EXPECT_THAT([] { GrowingBuffer(nullptr, 1); }, fails_with(ErrorCode::invalid_argument));
}

TEST(GrowingRegistered, BytesStayUntilTheRegistrationEnds) {
  GrowingBuffer buffer(std::make_shared<Pool>(shm_source()), 64 * MiB);
  buffer.resize(8 * MiB);
  const Storage part(buffer.region().subregion(2 * MiB, 2 * MiB), nullptr);
  part.add_registration("peer", [](const Region&) { return std::make_unique<Registration>(); });
  buffer.resize(4 * MiB);
  EXPECT_THAT([&] { buffer.resize(3 * MiB); }, fails_with(ErrorCode::already_registered));
  EXPECT_EQ(buffer.size(), 4 * MiB);
  part.remove_registration("peer");
  buffer.resize(0);
}

}  // namespace
}  // namespace tenure::test
