// What a strided layout accepts, where it finds a block's bytes, and which others it matches.
#include <set>

#include "base/undo.hpp"
#include "support/random.hpp"
#include "tiers/layout_map.hpp"
#include "tiers/transfer/kv_cache.hpp"

namespace tenure::test {
namespace {

// No test here touches the bytes.
StridedLayer layer_at(Address address, std::vector<std::size_t> shape,
                      std::vector<std::size_t> strides) {
  return {Region{{}, address, 1 << 30}, std::move(shape), std::move(strides)};
}

LayoutDigest digest_for(const KvShape& shape) {
  return KvCache(0, shape).layout().map().digest();
}

TEST(StridedLayout, JoinsThePiecesThatFollowOneAnother) {
  const std::vector<std::size_t> pieces{3, 3, 6, 1, 1, 6};
  for (std::size_t i = 0; i < kv_orders.size(); ++i) {
    const Layout layout = KvCache(0, {.order = kv_orders[i]}).layout();
    EXPECT_EQ(layout.map().runs().size(), pieces[i]) << kv_orders[i];
    EXPECT_EQ(layout.block_size(), kv_block);
    EXPECT_EQ(layout.blocks(), 12);
    EXPECT_EQ(layout.shape().layers, 3);
  }
}

TEST(StridedLayout, LeavesOutPaddingAndTakesLayersOfAnySize) {
  // Two states of a recurrent layer in one padded page, and an attention layer elsewhere.
  const Layout layout =
      Layout::strided({layer_at(4096, {5, 3, 8}, {128, 8, 1}), layer_at(4128, {5, 64}, {128, 1}),
                       layer_at(8192, {5, 1, 16}, {16, 0, 1})});
  EXPECT_EQ(layout.block_size(), 24 + 64 + 16);
  EXPECT_EQ(layout.piece(2, 4), (Region{{}, 4096 + 256 + 4, 20}));
  EXPECT_EQ(layout.piece(2, 24), (Region{{}, 4128 + 256, 64}));
  EXPECT_EQ(layout.piece(4, 88), (Region{{}, 8192 + 64, 16}));
  EXPECT_THAT([&] { layout.part(0, 0, 0); }, fails_with(ErrorCode::out_of_bounds, "no part 0"));
}

TEST(StridedLayout, HasADigestOfWhatDecidesItsBytes) {
  const LayoutDigest digest = digest_for({.order = "LBHNC", .heads = 4});
  EXPECT_EQ(digest, 3876735730U) << "digests are stored, so this may never change";
  EXPECT_EQ(digest_for({.order = "LBHNC", .blocks = 1, .heads = 4}), digest);
  EXPECT_EQ(digest_for({.order = "BHLNC", .heads = 4}), digest);
  EXPECT_NE(digest_for({.order = "LBNHC", .heads = 4}), digest);
  EXPECT_NE(digest_for({.order = "LBHNC", .heads = 2, .tokens = 8}), digest);
  StridedLayer layer = layer_at(4096, {2, 8}, {8, 1});
  const LayoutDigest untyped = Layout::strided({layer}).map().digest();
  layer.dtype = "int8";
  EXPECT_NE(Layout::strided({layer}).map().digest(), untyped);
}

TEST(StridedLayout, SaysWhatIsWrongWithIt) {
  const StridedLayer good = layer_at(4096, {4, 8}, {8, 1});
  const std::vector<std::pair<std::vector<StridedLayer>, std::string>> cases{
      {{}, "no layers"},
      {{layer_at(4096, {}, {})}, "a dimension of blocks"},
      {{layer_at(4096, {4, 8}, {8})}, "a stride for each"},
      {{layer_at(4096, {4, 0}, {8, 1})}, "is empty"},
      {{layer_at(4096, {4, 8}, {0, 1})}, "is broadcast"},
      {{layer_at(4096, {4, 8}, {4, 1})}, "share memory"},
      {{layer_at(4096, {4, 8}, {unlimited / 2, 1})}, "reach beyond"},
      {{{Region{{}, 4096, 31}, {4, 8}, {8, 1}}}, "reach beyond"},
      {{layer_at(4096, {1, 1 << 21}, {1, 2})}, "more than 1048576 pieces"},
      {{good, good}, "share memory"},
      {{good, layer_at(8192, {5, 8}, {8, 1})}, "layer 1 has 5 blocks"},
      {{good, {Region{{Kind::shm}, 8192, 32}, {4, 8}, {8, 1}}}, "layer 1 is on shm"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { Layout::strided(one.first); },
                fails_with(ErrorCode::invalid_argument, one.second));
  }
  EXPECT_THAT([&] { memory_tier(Layout::strided({good})); },
              fails_with(ErrorCode::invalid_configuration, "cannot be a tier"));
}

TEST(StridedLayout, IsRefusedExactlyWhenTwoElementsShareAByte) {
  Random random(19);
  std::size_t accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const std::size_t blocks = 1 + random.below(4);
    const std::size_t usual_stride = 1 + random.below(24);
    std::vector<StridedLayer> layers;
    std::multiset<Address> bytes;
    for (std::size_t count = 1 + random.below(3); layers.size() < count;) {
      const StridedLayer& layer = layers.emplace_back(layer_at(
          4096 + random.below(60), {blocks, 1 + random.below(2), 1 + random.below(3)},
          {random.one_in(3) ? 1 + random.below(24) : usual_stride, 1 + random.below(30), 1}));
      for (std::size_t i = 0; i < blocks * layer.shape[1] * layer.shape[2]; ++i) {
        bytes.insert(layer.memory.address() + i % blocks * layer.strides[0] +
                     i / blocks % layer.shape[1] * layer.strides[1] + i / blocks / layer.shape[1]);
      }
    }
    const bool is_apart = std::ranges::adjacent_find(bytes) == bytes.end();
    ASSERT_EQ(succeeds([&] { Layout::strided(layers); }), is_apart) << "trial " << trial;
    accepted += is_apart ? 1 : 0;
  }
  EXPECT_THAT(accepted, testing::AllOf(testing::Gt(500), testing::Lt(1500)));
}

TEST(StridedLayout, ChecksInterleavedLayersWithoutWalkingTheirBlocks) {
  const std::size_t blocks = std::size_t{1} << 40;
  const View all = Region{{}, 4096, 32 * blocks};
  const Layout layout = Layout::strided(
      {{all, {blocks, 16}, {32, 1}}, {all.subview(16, all.size() - 16), {blocks, 16}, {32, 1}}});
  EXPECT_EQ(layout.piece(blocks - 1, 0).size, 32);
}

}  // namespace
}  // namespace tenure::test
