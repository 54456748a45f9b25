// Saves and loads on the host: which bytes go where, and what each block's status is.
#include "support/random.hpp"
#include "tiers/transfer/kv_cache.hpp"

namespace tenure::test {
namespace {

using enum BlockStatus;
using testing::ElementsAre;

TEST(SaveAndLoad, MoveTheChosenBlocksInEveryLayoutAndTouchNoOther) {
  for (const std::string& order : kv_orders) {
    const KvCache source(1, {.order = order});
    const KvCache target(2, {.order = order});
    BlockStore store({host_blocks(16, kv_block)}, {});
    const BlockIds from{7, 2, 3, 11, 2};
    const BlockTransfer save = store.save({}, keys_from(1, 5), source.layout(), from);
    const std::vector<Key> keys{1, 2, 99, 3, 4, 5};
    const BlockTransfer load = store.load({}, keys, target.layout(), BlockIds{0, 5, 1, 6, 11, 4});
    EXPECT_THAT(outcome(load), ElementsAre(done, done, missing, done, done, done)) << order;
    EXPECT_THAT(load.failed(), ElementsAre(1));
    EXPECT_EQ(load.bytes(), 5 * kv_block);
    EXPECT_EQ(load.error(), "");
    EXPECT_TRUE(contents(target.memory) == target.after_copy(source, from, {0, 5, 6, 11, 4}));
    EXPECT_EQ(store.stats()[0].held, 0);
    store.check();
  }
}

// These are large enough for streaming stores and several threads, with pieces on no line.
TEST(SaveAndLoad, CopyALargeRequestWhateverTheAlignmentOfItsPieces) {
  for (const char* spec : {"tiers(host(size=16MiB))", "tiers(shm(size=16MiB))"}) {
    for (const KvShape& shape :
         {KvShape{.order = "LHBNC", .layers = 5, .blocks = 40, .tokens = 1, .channels = 9001},
          KvShape{.order = "BHLNC", .layers = 30, .blocks = 700, .tokens = 1, .channels = 37}}) {
      const KvCache source(1, shape);
      const KvCache target(2, shape);
      const auto store = open_store(spec, {});
      stock(*store, source, shape.blocks);
      BlockIds to;
      Random random(7);
      for (BlockIds left = first_blocks(shape.blocks); left.size() > 1;) {
        to.push_back(random.remove_one(left));
      }
      EXPECT_THAT(outcome(store->load({}, keys_from(1, to.size()), target.layout(), to)),
                  all_are(done));
      EXPECT_TRUE(contents(target.memory) ==
                  target.after_copy(source, first_blocks(to.size()), to));
    }
  }
}

TEST(SaveAndLoad, AgreeWithPutAndLeaseOnABlocksBytes) {
  const BlockShape shape{.layers = 4, .part_size = small_block / 8};
  const Layout layout = Layout::per_layer({host_source()->allocate(3 * small_block)}, shape);
  BlockStore store({engine_blocks(shape)}, {.block_size = small_block});
  put_block(store, 1);
  EXPECT_THAT(outcome(store.load({}, keys_from(1, 1), layout, BlockIds{2})), all_are(done));
  EXPECT_EQ(contents(layout.part(2, 1, 1)), bytes_for(1).substr(96, 32));
  EXPECT_THAT(outcome(store.save({}, keys_from(1, 2), layout, BlockIds{0, 2})),
              ElementsAre(already_stored, done));
  EXPECT_EQ(leased_bytes(store.lease({}, 2)), bytes_for(1));
}

TEST(SaveAndLoad, MissInAnotherLayout) {
  const KvCache source(1, {.order = "LBNHC"});
  const KvCache target(2, {.order = "LBHNC"});
  BlockStore store({host_blocks(8, kv_block)}, {});
  stock(store, source, 3);
  EXPECT_THAT(outcome(store.load({}, keys_from(1, 3), target.layout(), first_blocks(3))),
              all_are(missing));
  EXPECT_TRUE(contents(target.memory) == target.initial);
}

TEST(SaveAndLoad, GoInRoundsThroughATierThatIsSmallerThanTheRequest) {
  const KvCache source(1);
  const KvCache target(2);
  const auto disk = steered(16);
  BlockStore store({host_blocks(3, kv_block), SteeredTier::of(disk)}, {.block_size = kv_block});
  stock(store, source, 12);
  store.flush();
  disk->damage(5);
  const BlockTransfer load = store.load({}, keys_from(1, 12), target.layout(), first_blocks(12));
  load.wait_for_layer(0);
  EXPECT_THAT(load.failed(), ElementsAre(4));
  load.wait();
  const BlockIds intact{0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11};
  EXPECT_TRUE(contents(target.memory) == target.after_copy(source, intact, intact));
  store.check();
}

TEST(SaveAndLoad, KeepThePrefixOfAChainThatDoesNotFit) {
  const KvCache source(1);
  BlockStore store({host_blocks(4, kv_block)}, {.block_size = kv_block});
  const BlockTransfer save = store.save({}, keys_from(1, 7), source.layout(), first_blocks(7));
  EXPECT_THAT(outcome(save), ElementsAre(done, done, done, done, no_room, no_room, no_room));
  EXPECT_THAT(save.failed(), ElementsAre(4, 5, 6));
  EXPECT_EQ(store.peek({}, keys_from(1, 7)), 4);
  EXPECT_THAT(outcome(store.save({}, keys_from(11, 7), source.layout(), first_blocks(7),
                                 {.chained = false})),
              all_are(done));
}

TEST(SaveAndLoad, HaveEachLayerInPlaceWhenItsWaitReturns) {
  const KvShape shape{.layers = 6, .blocks = 8, .tokens = 1, .channels = 128 * KiB};
  const KvCache source(1, shape);
  const KvCache target(2, shape);
  const auto store = open_store("tiers(host(size=64MiB))", {});
  stock(*store, source, 8);
  const BlockTransfer load = store->load({}, keys_from(1, 8), target.layout(), first_blocks(8));
  for (std::size_t layer = 0, size = target.memory.size() / 6; layer < 6; ++layer) {
    load.wait_for_layer(layer);
    const std::size_t tail = (layer + 1) * size - KiB;
    EXPECT_TRUE(contents(target.memory.view(tail, KiB)) == source.initial.substr(tail, KiB));
  }
  EXPECT_THAT([&] { load.wait_for_layer(6); }, fails_with(ErrorCode::out_of_bounds, "no layer 6"));
}

TEST(SaveAndLoad, WorkOnATierWithNoBytes) {
  const KvCache cache(1);
  const auto store = open_store("tiers(null(size=1MiB))", {});
  stock(*store, cache, 12);
  EXPECT_THAT(outcome(store->load({}, keys_from(1, 12), cache.layout(), first_blocks(12))),
              all_are(done));
  EXPECT_TRUE(contents(cache.memory) == std::string(cache.memory.size(), '\0'));
}

TEST(SaveAndLoad, RefuseBadArgumentsAtOnce) {
  const Layout layout = KvCache(1).layout();
  BlockStore store({host_blocks(4, kv_block)}, {});
  const std::vector<Key> keys = keys_from(1, 2);
  EXPECT_THAT([&] { store.save({}, keys, layout, first_blocks(3)); },
              fails_with(ErrorCode::invalid_argument, "one block for each key"));
  EXPECT_THAT(([&] {
                store.save({}, keys, layout, BlockIds{0, 12});
              }),
              fails_with(ErrorCode::out_of_bounds, "no block 12"));
  EXPECT_THAT(([&] {
                store.load({}, keys, layout, BlockIds{3, 3});
              }),
              fails_with(ErrorCode::invalid_argument, "two keys into block 3"));
  const Layout file = Layout::contiguous(Region{{Kind::file}, 4096, 64}, {.part_size = 16});
  EXPECT_THAT([&] { store.load({}, keys, file, first_blocks(2)); },
              fails_with(ErrorCode::read_only));
  EXPECT_TRUE(store.load({}, {}, layout, {}).done());
  store.close();
  EXPECT_THAT([&] { store.save({}, keys, layout, first_blocks(2)); },
              fails_with(ErrorCode::invalid_argument, "closed"));
}

TEST(SaveAndLoad, FailWithTheCauseIfNoTierCanHoldSuchABlock) {
  BlockStore store({host_blocks(1, kv_block / 2)}, {});
  const BlockTransfer save = store.save({}, keys_from(1, 2), KvCache(1).layout(), BlockIds{4, 5});
  EXPECT_THAT(outcome(save), all_are(failed));
  EXPECT_THAT(save.error(), testing::HasSubstr("no room for a block"));
}

}  // namespace
}  // namespace tenure::test
