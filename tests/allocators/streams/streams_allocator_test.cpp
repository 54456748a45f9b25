// The stream arenas through the common interface.
#include "support/errors.hpp"
#include "tenure/stream_arenas.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

TEST(ScratchBlocks, AreReclaimedWithTheLastOfTheirStream) {
  const auto arenas = stream_arenas_allocator(host_source(), {.per_stream = 300});
  const Block first = arenas->allocate(100, {5});
  const Block second = arenas->allocate(200, {5});
  *static_cast<char*>(first.pointer()) = 'x';
  EXPECT_TRUE(arenas->free(first, {6}));
  EXPECT_EQ(arenas->stats().live_bytes, 200U);
  EXPECT_THAT([&] { return arenas->allocate(100, {5}); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "limit per stream"));
  EXPECT_TRUE(arenas->free(second, {5}));
  const Block again = arenas->allocate(300, {5});
  EXPECT_EQ(again.address, first.address);
  EXPECT_EQ(*static_cast<char*>(again.pointer()), 'x');
}

TEST(ScratchBlocks, TheNewestIsReclaimedAtOnce) {
  const auto arenas = stream_arenas_allocator(sim_source(), {.limit = 300});
  const Buffer held(*arenas, 100);
  const Address address = Buffer(*arenas, 200).address();
  EXPECT_EQ(Buffer(*arenas, 200).address(), address);
  EXPECT_THAT([&] { Buffer(*arenas, 201, {1}); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "overall limit"));
}

TEST(ScratchBlocks, DoubleStaleAndForeignFreesChangeNothing) {
  const auto arenas = stream_arenas_allocator(sim_source());
  const auto other = stream_arenas_allocator(sim_source());
  const Block foreign = other->allocate(4096);
  const Block stale = arenas->allocate(4096);
  EXPECT_FALSE(arenas->free(foreign));
  EXPECT_TRUE(arenas->free(stale));
  const Block live = arenas->allocate(4096);
  const Block buried = arenas->allocate(4096);
  const Buffer top(*arenas, 4096);
  EXPECT_TRUE(arenas->free(buried));
  const Stats before = arenas->stats();
  for (const Block bad : {stale, buried, Block{live.address, 0}, Block{live.address, unlimited},
                          Block{live.address + 256, live.token}}) {
    EXPECT_FALSE(arenas->free(bad));
  }
  EXPECT_FALSE(arenas->allocate(0));
  EXPECT_TRUE(arenas->free({}));
  EXPECT_EQ(arenas->stats(), before);
  EXPECT_TRUE(arenas->free(live));
}

TEST(ScratchBlocks, IdleStreamsGiveWayAtTheLimitAndWhenTheSourceIsFull) {
  for (const auto& arenas : {stream_arenas_allocator(sim_source(), {.limit = 512 * MiB}),
                             stream_arenas_allocator(sim_source({.capacity = 512 * MiB}))}) {
    for (std::uint64_t stream = 0; stream < 4; ++stream) {
      EXPECT_TRUE(arenas->free(arenas->allocate(400 * MiB, {stream}), {stream}));
    }
    EXPECT_EQ(arenas->stats().peak_reserved_bytes, 400 * MiB);
    EXPECT_EQ(arenas->trim(), 400 * MiB);
    arenas->check();
  }
}

TEST(ScratchBlocks, OutliveTheRetirementOfTheirStream) {
  const auto arenas = stream_arenas_allocator(sim_source());
  const Block block = arenas->allocate(100, {7});
  EXPECT_THAT([&] { arenas->retire_stream({7}); }, fails_with(ErrorCode::not_registered));
  arenas->register_stream({7});
  EXPECT_THAT([&] { arenas->register_stream({7}); }, fails_with(ErrorCode::already_registered));
  arenas->retire_stream({7});
  EXPECT_EQ(arenas->trim(), 0U);
  EXPECT_TRUE(arenas->free(block));
  EXPECT_EQ(arenas->trim(), MiB);
}

}  // namespace
}  // namespace tenure::test
