// Several block sizes in one store: in memory, on a disk, and through a restart.
#include <sys/stat.h>

#include <csignal>
#include <random>

#include "support/child.hpp"
#include "tiers/disk_folder.hpp"
#include "tiers/sized_blocks.hpp"

namespace tenure::test {
namespace {

TEST(BlockSizes, OneKeyHasABlockOfEachSizeAndTheLastHandleCloses) {
  auto store = open_store("tiers(host(size=4KiB))", {});
  EXPECT_EQ(store->lookup({}, keys_from(1, 3)), 0);
  put_sized(*store, 100, 1, 2);
  put_sized(*store, 300, 2, 3);
  EXPECT_EQ(store->lookup({}, keys_from(3, 3)), 2);
  EXPECT_THAT(store->contains({}, keys_from(0, 6)), testing::ElementsAre(0, 1, 1, 1, 1, 0));
  EXPECT_THAT([&] { store->draft(); }, fails_with(ErrorCode::invalid_argument, "block size"));
  const TierStats all = store->stats()[0];
  EXPECT_EQ(std::tuple(all.blocks, all.used_bytes, all.hits, all.misses),
            std::tuple(5, 1100, 2, 4));
  EXPECT_EQ(all.size_bytes, 4 * KiB);
  const auto large = std::exchange(store, {})->with_block_size(300);
  EXPECT_EQ(large->stats()[0].blocks, 3);
  EXPECT_TRUE(large->erase({}, 2));
  EXPECT_EQ(count_intact(*large, 100, 1, 4), 2);
  EXPECT_EQ(count_intact(*large, 300, 1, 4), 2);
  large->close();
  EXPECT_THAT([&] { large->with_block_size(7); },
              fails_with(ErrorCode::invalid_argument, "closed"));
}

TEST(BlockSizes, ASizeThatATierCannotHoldIsRefused) {
  BlockStore own({host_blocks(4)}, {});
  EXPECT_THAT([&] { own.with_block_size(2 * KiB); },
              fails_with(ErrorCode::invalid_configuration, "no room for a block of 2"));
  BlockStore borrowed({engine_blocks({.part_size = 50})}, {});
  EXPECT_THAT([&] { put_sized(borrowed, 50, 1, 1); },
              fails_with(ErrorCode::invalid_configuration, "has blocks of 100 bytes"));
  put_sized(borrowed, 100, 1, 1);
  EXPECT_EQ(count_intact(borrowed, 100, 1, 1), 1);
}

TEST(BlockSizes, ANewSizeTakesAFullTierButNoLeasedSlot) {
  BlockStore store({host_blocks(16)}, {.timeout = short_timeout});
  put_sized(store, small_block, 0, 16);
  const Lease lease = store.lease({}, 5);
  put_sized(store, 1024, 100, 40);
  EXPECT_EQ(count_intact(store, 1024, 100, 40), 3);
  EXPECT_EQ(leased_bytes(lease), sized_bytes(5, small_block));
  EXPECT_THAT([&] { put_sized(store, 4096, 1, 1); },
              testing::ThrowsMessage<OutOfMemory>(testing::HasSubstr("other sizes")));
  store.check();
}

TEST(BlockSizes, ASequenceThatMakesWayGoesFromItsTail) {
  BlockStore store({host_blocks(64)}, {.block_size = small_block});
  serve(store, keys_from(0, 64));
  put_sized(*store.with_block_size(1024), 1024, 0, 4);
  EXPECT_EQ(store.peek({}, keys_from(0, 64)), 48);
  EXPECT_EQ(count_intact(store, 1024, 0, 4), 4);
}

class SizedFolder : public DiskFolder {
 protected:
  BlockStore open(std::size_t size, std::size_t block_size = 0, std::size_t memory = MiB,
                  bool shrink = false) const {
    return {{memory_tier(host_source(), memory),
             disk_tier({.dir = dir, .size = size, .shrink = shrink})},
            {.block_size = block_size, .stall = std::chrono::hours(1)}};
  }

  // What the files of blocks take on the disk, less a page for each header and for its extents.
  std::size_t disk_usage() const {
    std::size_t bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(dir)) {
      if (struct stat status{};
          entry.path().filename() == disk_data_name && ::stat(entry.path().c_str(), &status) == 0) {
        bytes += saturating_subtract(status.st_blocks * 512, 12 * KiB);
      }
    }
    return bytes;
  }
};

TEST_F(SizedFolder, TheFolderStaysWithinItsSizeAsItChangesHands) {
  for (const std::size_t size : {64 * KiB, std::size_t{1000}, 192 * KiB, 4 * KiB}) {
    {
      BlockStore store = open(MiB);
      put_sized(store, size, 0, MiB / size * 5 / 4);
      store.check();
    }
    EXPECT_LE(disk_usage(), MiB) << size;
    BlockStore store = open(MiB);
    EXPECT_EQ(count_intact(store, size, 0, MiB / size * 5 / 4), MiB / size);
  }
}

TEST_F(SizedFolder, AKillWhileRoomChangesHandsCostsNoSpaceAndNoWrongByte) {
  for (std::uint64_t round = 0; round < 6; ++round) {
    const std::size_t size = round % 2 != 0 ? 64 * KiB : 128 * KiB;
    holds_in_child([&] {
      BlockStore store = open(MiB, 0, 256 * KiB);
      put_sized(store, size, 100 * round, 6 + round);
      return ::raise(SIGKILL) == 0;
    });
    EXPECT_LE(disk_usage(), MiB);
    BlockStore store = open(MiB);
    EXPECT_GE(count_intact(store, size, 100 * round, 6 + round), 2);
    store.check();
  }
}

TEST_F(SizedFolder, ASmallerSizeKeepsTheNewestOfAllBlockSizes) {
  {
    BlockStore store = open(2 * MiB);
    put_sized(store, 128 * KiB, 0, 4);
    store.flush();
    put_sized(store, 64 * KiB, 0, 8);
    store.flush();
    put_sized(store, 512 * KiB, 0, 1);
  }
  EXPECT_THAT([&] { open(700 * KiB); }, fails_with(ErrorCode::invalid_configuration, "shrink=on"));
  EXPECT_THAT([&] { open(2 * MiB, 999); }, fails_with(ErrorCode::invalid_configuration, "not 999"));
  {
    BlockStore store = open(MiB, 64 * KiB);
    EXPECT_LE(disk_usage(), MiB);
    EXPECT_THAT(store.stats()[1].notes, testing::Contains(testing::HasSubstr("oldest 4 of 13")));
    EXPECT_EQ(count_intact(store, 64 * KiB, 0, 8), 8);
    EXPECT_EQ(count_intact(store, 512 * KiB, 0, 1), 1);
  }
  EXPECT_EQ(open(256 * KiB, 0, MiB, true).stats()[1].blocks, 4);
  EXPECT_LE(disk_usage(), 256 * KiB);
}

TEST_F(SizedFolder, BlocksThatMemoryCannotHoldAreStillEvictedAndCleared) {
  {
    BlockStore store = open(MiB);
    put_sized(store, 256 * KiB, 0, 4);
  }
  BlockStore store = open(MiB, 0, 128 * KiB);
  EXPECT_THAT([&] { store.with_block_size(256 * KiB); },
              fails_with(ErrorCode::invalid_configuration, "no room"));
  put_sized(store, 64 * KiB, 0, 8);
  store.flush();
  EXPECT_EQ(store.stats()[1].used_bytes, MiB);
  EXPECT_EQ(store.clear({}), 10);
  EXPECT_EQ(disk_usage(), 0);
}

TEST_F(SizedFolder, ClearingOutlastsAKillAndSparesOtherNamespaces) {
  const Namespace other({.model = "other"});
  EXPECT_FALSE(holds_in_child([&] {
    BlockStore store = open(4 * MiB);
    put_sized(store, 64 * KiB, 0, 2);
    store.flush();
    put_sized(store, 100, 0, 300, other);
    put_sized(store, 64 * KiB, 0, 30, other);
    const Lease lease = store.lease(other, 0);
    return store.clear(other) != 330 || leased_bytes(lease) != sized_bytes(0, 100) ||
           ::raise(SIGKILL) == 0;
  }));
  EXPECT_LE(disk_usage(), 128 * KiB);
  BlockStore store = open(4 * MiB);
  EXPECT_EQ(store.stats()[1].blocks, 2);
  EXPECT_EQ(count_intact(store, 64 * KiB, 0, 2), 2);
}

TEST_F(SizedFolder, EmptySizesMakeWayAtTheLimit) {
  BlockStore store = open(MiB);
  for (std::size_t size = 16; size < 48; ++size) {
    put_sized(store, size, size, 1);
  }
  EXPECT_THAT([&] { put_sized(store, 48, 1, 1); },
              fails_with(ErrorCode::invalid_configuration, "32 sizes"));
  store.flush();
  EXPECT_TRUE(store.with_block_size(20)->erase({}, 20));
  for (std::size_t size = 48; size < 52; ++size) {
    EXPECT_EQ(count_intact(store, size, 0, 1), 0);
  }
  EXPECT_EQ(entries_in(dir), 2 + 31);
  EXPECT_EQ(store.stats()[0].written_bytes, (16 + 47) * 16);
  store.check();
}

TEST_F(SizedFolder, ReadsTheSampleWithSeveralSizes) {
  std::filesystem::copy(TENURE_SOURCE_DIR "/tests/tiers/samples/disk-several-sizes", dir,
                        std::filesystem::copy_options::recursive);
  BlockStore store = open(KiB);
  EXPECT_EQ(leased_bytes(store.with_block_size(16)->lease({}, 1)), "the first block.");
  EXPECT_EQ(leased_bytes(store.with_block_size(24)->lease({}, 1)), "the same key, but larger");
  EXPECT_EQ(store.stats()[1].blocks, 2);
}

// Each thread has a size, and all of them compete for both tiers.
TEST_F(SizedFolder, RandomCallsOfSeveralThreadsGiveNoWrongByte) {
  BlockStore store = open(96 * KiB, 0, 32 * KiB);
  const auto events = store.subscribe();
  const auto play = [&](std::size_t size) {
    std::mt19937 random(size);
    const auto sized = store.with_block_size(size);
    for (int step = 0; step < 400; ++step) {
      const std::uint64_t first = random() % 80;
      switch (random() % 40) {
        case 0:
          sized->erase({}, first);
          break;
        case 1:
          step % 4 == 0 ? void(store.clear({})) : store.check();
          break;
        case 2:
          sized->prefetch({}, keys_from(first, 3));
          break;
        default:
          random() % 2 != 0 ? put_sized(*sized, size, first, 4)
                            : void(count_intact(store, size, first, 4));
      }
    }
  };
  std::array threads{std::thread(play, 500), std::thread(play, 1300), std::thread(play, 4096)};
  for (std::thread& thread : threads) {
    thread.join();
  }
  store.flush();
  store.check();
  std::set<std::pair<std::size_t, Key>> stored;
  for (const BlockEvent& event : events->take()) {
    ASSERT_TRUE(event.kind == BlockEvent::Kind::stored
                    ? stored.emplace(event.block_size, event.key).second
                    : stored.erase({event.block_size, event.key}) == 1);
  }
  for (const std::size_t size : {500, 1300, 4096}) {
    const std::vector<bool> found = store.with_block_size(size)->contains({}, keys_from(0, 90));
    for (std::size_t key = 0; key < found.size(); ++key) {
      EXPECT_EQ(found[key], stored.contains({size, key})) << key << " of " << size;
    }
  }
  EXPECT_EQ(store.stats()[0].held + store.stats()[1].errors, 0);
  EXPECT_LE(disk_usage(), 2 * 96 * KiB);  // small blocks share their pages with vacant slots
}

}  // namespace
}  // namespace tenure::test
