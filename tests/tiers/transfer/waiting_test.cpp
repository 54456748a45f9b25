// What a transfer waits for and what it does not, and how it ends.
#include <future>

#include "support/child.hpp"
#include "support/interrupt.hpp"
#include "tiers/transfer/kv_cache.hpp"

namespace tenure::test {
namespace {

// Keys 1 to 4 are only on a disk that the test can pause.
class TransferWaits : public testing::Test {
 protected:
  TransferWaits() {
    stock(*open(), source, 4);
    store = open();
  }

  std::shared_ptr<BlockStore> open() const {
    return std::make_shared<BlockStore>(
        std::vector{host_blocks(8, kv_block), SteeredTier::of(disk)},
        StoreOptions{.block_size = kv_block, .stall = std::chrono::seconds(30)});
  }

  BlockTransfer load_from_disk() {
    BlockTransfer load = store->load({}, keys_from(1, 1), target.layout(), BlockIds{0});
    disk->await_caller();
    return load;
  }

  // It has more blocks than the memory, so it cannot end while the disk is paused.
  BlockTransfer save_to_disk() {
    BlockTransfer save = store->save({}, keys_from(101, 12), source.layout(), first_blocks(12));
    disk->await_caller();
    return save;
  }

  const KvCache source{1};
  const KvCache target{2};
  const std::shared_ptr<SteeredTier> disk = steered(64);
  std::shared_ptr<BlockStore> store;
};

TEST_F(TransferWaits, ALoadFromMemoryPassesALoadThatWaitsForADisk) {
  store->save({}, keys_from(50, 1), source.layout(), BlockIds{7});
  store->flush();
  std::optional<Pause> pause(std::in_place, *disk);
  const BlockTransfer slow = load_from_disk();
  EXPECT_THAT(outcome(store->load({}, keys_from(50, 1), target.layout(), BlockIds{1})),
              all_are(BlockStatus::done));
  EXPECT_FALSE(slow.wait(std::chrono::milliseconds(1)));
  EXPECT_TRUE(is_interrupted([&] { slow.wait(); }));
  EXPECT_TRUE(is_interrupted([&] { slow.wait_for_layer(0); }));
  EXPECT_THAT(slow.statuses(), all_are(BlockStatus::pending));
  pause.reset();
  slow.wait();
  EXPECT_TRUE(contents(target.memory) == target.after_copy(source, {0, 7}, {0, 1}));
}

TEST_F(TransferWaits, ALoadWaitsOnlyForASaveOfAKeyThatItLacks) {
  const Lease in_memory = store->lease({}, 1);
  std::optional<Pause> pause(std::in_place, *disk);
  const BlockTransfer save = save_to_disk();
  const BlockTransfer again = store->save({}, keys_from(1, 1), source.layout(), BlockIds{0});
  const BlockTransfer after = store->load({}, keys_from(112, 1), target.layout(), BlockIds{3});
  EXPECT_THAT(outcome(store->load({}, keys_from(1, 1), target.layout(), BlockIds{0})),
              all_are(BlockStatus::done));
  EXPECT_FALSE(after.done());
  pause.reset();
  EXPECT_THAT(outcome(after), all_are(BlockStatus::done));
}

TEST_F(TransferWaits, ACancelledLoadEndsAtOnceAndNeverWrites) {
  std::optional<Pause> pause(std::in_place, *disk);
  BlockTransfer load = load_from_disk();
  int calls = 0;
  load.when_done([&] { ++calls; });
  load.cancel();
  EXPECT_TRUE(load.done());
  load.when_done([&] { ++calls; });
  pause.reset();
  store->close();
  load.cancel();
  EXPECT_EQ(calls, 2);
  EXPECT_THAT(load.statuses(), all_are(BlockStatus::cancelled));
  EXPECT_THAT(load.failed(), testing::ElementsAre(0));
  EXPECT_TRUE(contents(target.memory) == target.initial);
}

TEST_F(TransferWaits, ACancelledSaveEndsAtOnceAndPublishesOnlyWhatItHadCopied) {
  std::optional<Pause> pause(std::in_place, *disk);
  BlockTransfer save = save_to_disk();
  save.cancel();
  fill(source.memory, 0);
  EXPECT_EQ(save.statuses().back(), BlockStatus::cancelled);
  pause.reset();
  store->close();
  store = open();
  const BlockIds stored = first_blocks(store->peek({}, keys_from(101, 12)));
  EXPECT_THAT(outcome(store->load({}, keys_from(101, stored.size()), target.layout(), stored)),
              all_are(BlockStatus::done));
  EXPECT_TRUE(contents(target.memory) == target.after_copy(source, stored, stored));
}

TEST_F(TransferWaits, FlushClearAndCloseComeAfterTheSavesSoFar) {
  const auto save = [&](std::uint64_t first) {
    return store->save({}, keys_from(first, 12), source.layout(), first_blocks(12));
  };
  const BlockTransfer flushed = save(101);
  store->flush();
  EXPECT_EQ(disk->size(), 16);
  const BlockTransfer cleared = save(201);
  EXPECT_EQ(store->clear({}), 28);
  const BlockTransfer closed = save(301);
  const BlockTransfer load = store->load({}, keys_from(301, 12), target.layout(), first_blocks(12));
  store.reset();
  EXPECT_EQ(disk->size(), 12);
  EXPECT_THAT(load.statuses(), all_are(BlockStatus::done));
  EXPECT_TRUE(contents(target.memory) == source.initial);
}

TEST_F(TransferWaits, TheFlushAtExitComesAfterThemToo) {
  const BlockTransfer save = store->save({}, keys_from(101, 12), source.layout(), first_blocks(12));
  flush_open_stores();
  EXPECT_EQ(disk->size(), 16);
}

TEST_F(TransferWaits, AForkedChildIsRefusedAndMayDestroyWhatItInherited) {
  std::optional<BlockTransfer> load;
  const Pause pause(*disk);
  load = load_from_disk();
  EXPECT_TRUE(holds_in_child([&] {
    const auto is_refused = [](const auto& call) {
      return testing::Value(call, fails_with(ErrorCode::not_accessible));
    };
    const bool refuses = is_refused([&] { load->wait(); }) && is_refused([&] { load->cancel(); }) &&
                         is_refused([&] { store->load({}, {}, target.layout(), {}); });
    flush_open_stores();
    load.reset();
    store.reset();
    return refuses;
  }));
}

// A save that is cancelled during its last copy is done before it has published the block.
TEST(TransferRaces, ACancelledSaveStoresNothingAfterAClear) {
  const KvCache source(1, {.layers = 1, .blocks = 1, .tokens = 1, .channels = MiB});
  const auto store = open_store("tiers(host(size=8MiB))", {});
  for (std::size_t i = 0; i < 100; ++i) {
    BlockTransfer save = store->save({}, keys_from(1, 1), source.layout(), BlockIds{0});
    std::this_thread::sleep_for(std::chrono::microseconds(20 * (i % 10)));
    save.cancel();
    store->clear({});
    store->save(Namespace({.model = "next"}), keys_from(1, 1), source.layout(), BlockIds{0});
    ASSERT_EQ(store->peek({}, keys_from(1, 1)), 0) << "in round " << i;
  }
}

// Several engines use one store, and cancel at any moment.
TEST(TransferRaces, NeverGiveAWrongByteOrLoseASlot) {
  const KvShape shape{.layers = 4, .blocks = 6, .tokens = 1, .channels = 32 * KiB + 1};
  const KvCache source(1, shape);
  const auto store = open_store("tiers(host(size=4MiB))", {});
  const auto engine = [&](std::size_t seed) {
    const KvCache target(seed, shape);
    const BlockIds blocks = first_blocks(6);
    for (std::size_t i = seed; i < seed + 24; ++i) {
      const std::vector<Key> keys = keys_from(100 * (i % 5), 6);
      BlockTransfer save = store->save({}, keys, source.layout(), blocks);
      BlockTransfer load = store->load({}, keys, target.layout(), blocks);
      std::this_thread::sleep_for(std::chrono::microseconds(50 * (i % 7)));
      (i % 2 == 0 ? save : load).cancel();
      const std::vector<BlockStatus> statuses = outcome(load);
      for (const std::size_t block : blocks) {
        const Region last = target.layout().piece(block, target.layout().block_size() - 64);
        EXPECT_TRUE(statuses[block] != BlockStatus::done ||
                    contents(last) ==
                        source.initial.substr(last.address - target.memory.address(), 64));
      }
      fill(target.memory, 0);
    }
  };
  std::array others{std::async(std::launch::async, engine, 2),
                    std::async(std::launch::async, engine, 3)};
  engine(4);
  others = {};
  store->check();
  store->close();
  EXPECT_EQ(store->stats()[0].held, 0);
}

}  // namespace
}  // namespace tenure::test
