// What a store keeps and forgets through errors, a full disk, a bad opening and the end of its
// process.
#include <sched.h>
#include <sys/mount.h>

#include <csignal>
#include <future>

#include "support/child.hpp"
#include "tiers/disk_folder.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {
namespace {

using testing::HasSubstr;

TEST(Erasure, WaitsForTheWriteThatOverwritesAnEvictedCopy) {
  const auto disk = stocked(1, 1);
  BlockStore store({host_blocks(4), SteeredTier::of(disk)},
                   {.block_size = small_block, .stall = std::chrono::hours(1)});
  disk->pause(true);
  put_block(store, 2);
  auto erasure = std::async(std::launch::async, [&] { return store.erase({}, 1); });
  EXPECT_EQ(erasure.wait_for(short_timeout), std::future_status::timeout);
  disk->pause(false);
  EXPECT_FALSE(erasure.get());
  EXPECT_EQ(disk->counts().stored, 2);
}

TEST(Erasure, ThatADiskFailsIsAnErrorAndIsTriedAgain) {
  const auto disk = stocked(4, 2);
  BlockStore store({host_blocks(4), SteeredTier::of(disk)}, {.block_size = small_block});
  disk->set(SteeredTier::Mode::fails);
  const auto failed = fails_with(ErrorCode::io, "1 erasure did not reach tier 1 (steered): told");
  EXPECT_THAT([&] { store.erase({}, 2); }, failed);
  EXPECT_THAT([&] { store.flush(); }, failed);
  disk->set(SteeredTier::Mode::works);
  store.close();
  EXPECT_EQ(disk->size(), 1);
}

TEST(Erasure, ThatABucketFailsHidesTheBlockUntilItIsDone) {
  const auto bucket = stocked({}, 2);
  BlockStore store({host_blocks(4), SteeredTier::of(bucket)}, {.block_size = small_block});
  bucket->set(SteeredTier::Mode::fails);
  store.erase({}, 2);
  EXPECT_THAT([&] { store.flush(); }, fails_with(ErrorCode::transport, "1 erasure did not reach"));
  bucket->set(SteeredTier::Mode::works);
  EXPECT_FALSE(store.lease({}, 2));
  EXPECT_EQ(store.lookup({}, keys_from(1, 2)), 1);
  EXPECT_EQ(bucket->size(), 2);
  store.flush();
  EXPECT_EQ(bucket->size(), 1);
}

TEST(ReadError, CostsAMissAndErasesNothing) {
  for (const auto mode : {SteeredTier::Mode::fails, SteeredTier::Mode::throws}) {
    const auto disk = stocked(8, 3);
    BlockStore store({host_blocks(4), SteeredTier::of(disk)}, {.block_size = small_block});
    disk->set(mode);
    store.prefetch({}, keys_from(1, 3));
    EXPECT_FALSE(store.lease({}, 2));
    store.flush();
    disk->set(SteeredTier::Mode::works);
    EXPECT_EQ(disk->size(), 3);
    EXPECT_EQ(store.lookup({}, keys_from(1, 3)), 3);
    EXPECT_EQ(leased_bytes(store.lease({}, 2)), bytes_for(2));
    EXPECT_FALSE(put_block(store, 2));
    EXPECT_TRUE(put_block(store, 3)) << "a sector that stays bad would cost a miss for good";
    store.flush();
    EXPECT_EQ(disk->size(), 3);
    store.check();
  }
}

TEST(ReadError, TheNextTierServesTheBlock) {
  const auto disk = stocked(8, 1);
  BlockStore store({host_blocks(4), SteeredTier::of(disk), SteeredTier::of(stocked({}, 1))},
                   {.block_size = small_block});
  disk->set(SteeredTier::Mode::fails);
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
}

class DurableStore : public DiskFolder {
 protected:
  Tier disk(std::size_t blocks, bool shrink = false) const {
    return disk_tier({.dir = dir, .size = blocks * block_size, .shrink = shrink});
  }

  BlockStore open(std::size_t blocks, std::size_t in_memory = 8) const {
    return {{host_blocks(in_memory, block_size), disk(blocks)},
            {.block_size = block_size, .stall = std::chrono::hours(1)}};
  }

  void fill(std::size_t count) const {
    BlockStore store = open(count);
    serve(store, keys_from(1, count));
  }

  std::size_t kept() const { return open(4096).stats()[1].blocks; }

  std::size_t block_size = 4096;
};

TEST_F(DurableStore, AnErasureOutlastsAKill) {
  fill(20);
  holds_in_child([&] {
    BlockStore store = open(20);
    for (const Key key : keys_from(6, 15)) {
      store.erase({}, key);
    }
    return ::raise(SIGKILL) == 0;
  });
  EXPECT_EQ(kept(), 5);
}

TEST_F(DurableStore, FlushingOpenStoresKeepsWhatWasPut) {
  holds_in_child([&] {
    BlockStore store = open(500, 500);
    serve(store, keys_from(1, 500));
    flush_open_stores();
    return ::raise(SIGKILL) == 0;
  });
  EXPECT_EQ(kept(), 500);
}

TEST_F(DurableStore, ADiskWithLessRoomThanItsSizeGoesOnEvicting) {
  const auto mount = [&](unsigned long flags, const char* size) {
    return ::mount("tmpfs", dir.c_str(), "tmpfs", flags, size) == 0;
  };
  const auto enter_small_disk = [&] {
    return ::unshare(CLONE_NEWNS) == 0 && ::mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0 &&
           mount(0, "size=256k");
  };
  if (!holds_in_child(enter_small_disk)) {
    GTEST_SKIP() << "this process may not mount a file system";
  }
  EXPECT_TRUE(holds_in_child([&] {
    enter_small_disk();
    BlockStore store = open(1000);
    const auto put_and_read = [&](std::uint64_t first, std::size_t recent) {
      for (const Key key : keys_from(first, 300)) {
        put_block(store, key);
      }
      store.flush();
      for (const Key key : keys_from(first + 300 - recent, recent)) {
        EXPECT_TRUE(leased_bytes(store.lease({}, key)) == bytes_for(key, block_size)) << key;
      }
      store.check();
    };
    put_and_read(0, 30);
    EXPECT_GT(store.stats()[1].blocks, 55);
    EXPECT_EQ(store.stats()[1].lost_writes, 0);
    EXPECT_THAT(store.stats()[1].notes, testing::Contains(HasSubstr("ran out of room")));
    EXPECT_TRUE(mount(MS_REMOUNT, "size=4m"));
    store.flush();
    put_and_read(300, 300);
    return !HasFailure();
  }));
}

TEST_F(DurableStore, AMuchSmallerSizeIsRefusedUnlessItIsMeant) {
  fill(40);
  EXPECT_THAT([&] { open(19); }, fails_with(ErrorCode::invalid_configuration, "shrink=on"));
  EXPECT_EQ(kept(), 40);
  open(20).close();
  EXPECT_EQ(kept(), 20);
  open_store("tiers(disk(dir=" + dir + ", size=8KiB, shrink=on))", {.block_size = block_size});
  EXPECT_EQ(kept(), 2);
}

TEST_F(DurableStore, AnOpeningThatFailsDropsNothing) {
  fill(40);
  for (const Tier& bad : {disk(40), host_blocks(0), open_tier("null(size=1MiB)")}) {
    EXPECT_THROW(BlockStore({disk(4, true), bad}, {.block_size = block_size}), Error);
    EXPECT_EQ(kept(), 40);
  }
}

TEST_F(DurableStore, ARemovedOrReplacedFileFailsTheFlushAndTheClose) {
  for (const std::string& file : {index_path, data_path}) {
    BlockStore store = open(8);
    put_block(store, 1);
    std::filesystem::remove(file);
    EXPECT_THAT([&] { store.flush(); }, fails_with(ErrorCode::io, "has been removed"));
    std::ofstream(file).close();
    EXPECT_THAT([&] { store.close(); }, fails_with(ErrorCode::io, file));
    std::filesystem::remove_all(dir);
  }
}

TEST(Closing, ADestructorTellsWhatNoFlushHas) {
  for (const bool flushes : {false, true}) {
    const auto disk = steered(4);
    disk->set(SteeredTier::Mode::fails);
    testing::internal::CaptureStderr();
    {
      BlockStore store({host_blocks(4), SteeredTier::of(disk)}, {.block_size = small_block});
      put_block(store, 1);
      if (flushes) {
        EXPECT_THROW(store.flush(), Error);
      }
    }
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              flushes ? ""
                      : "tenure: a block store could not finish its writes: 1 write did not reach "
                        "tier 1 (steered): told to fail\n");
  }
}

}  // namespace
}  // namespace tenure::test
