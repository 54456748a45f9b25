// A tier that is remote, slow or stalled, beside others that are not.
#include <future>
#include <thread>

#include "base/undo.hpp"
#include "support/interrupt.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {
namespace {

using std::chrono::hours;

// Nothing in it ever runs out of time, so a call that waits for a paused tier hangs the test.
constexpr StoreOptions patient{
    .block_size = small_block, .queue = 2, .timeout = hours(1), .stall = hours(1)};

// Takes a paused tier for stalled at once.
constexpr StoreOptions watchful{
    .block_size = small_block, .queue = 2, .timeout = hours(1), .stall = short_timeout};

void put_blocks(BlockStore& store, std::uint64_t first, std::size_t count) {
  for (const Key key : keys_from(first, count)) {
    EXPECT_TRUE(put_block(store, key));
    store.check();
  }
}

TEST(SlowTier, AStalledBucketLosesOnlyTheWritesWhoseSlotsAreNeeded) {
  const auto bucket = steered({});
  BlockStore store({host_blocks(16), SteeredTier::of(steered(64)), SteeredTier::of(bucket)},
                   patient);
  const Pause pause(*bucket);
  put_block(store, 0);
  bucket->await_caller();
  put_blocks(store, 1, 16);
  EXPECT_EQ(store.stats()[2].errors, 0);
  put_blocks(store, 17, 10);
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
  EXPECT_EQ(store.stats()[2].lost_writes, 11);
  bucket->pause(false);
  EXPECT_THAT([&] { store.flush(); }, fails_with(ErrorCode::transport, "11 writes did not reach"));
  EXPECT_EQ(store.stats()[1].blocks, 27);
  EXPECT_GE(bucket->size(), 27 - 11);
}

TEST(SlowTier, ALoneBucketSlowsAPutAndLosesNothing) {
  const auto bucket = steered({});
  BlockStore store({SteeredTier::of(bucket)}, patient);
  put_blocks(store, 0, 1100);
  store.flush();
  EXPECT_EQ(bucket->size(), 1100);
}

TEST(SlowTier, APrefetchFromAStalledBucketGivesItsSlotsUp) {
  const auto bucket = stocked({}, 8);
  const auto disk = steered(16);
  BlockStore store({host_blocks(3), host_blocks(4), SteeredTier::of(disk), SteeredTier::of(bucket)},
                   patient);
  put_blocks(store, 100, 6);
  ASSERT_EQ(store.lookup({}, keys_from(1, 8)), 8);
  const Pause pause(*bucket);
  EXPECT_EQ(store.prefetch({}, keys_from(1, 8)), 3);
  EXPECT_EQ(leased_bytes(store.lease({}, 100)), bytes_for(100));
  EXPECT_TRUE(put_block(store, 1));
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
  put_blocks(store, 200, 6);
  bucket->pause(false);
  for (const Key key : {Key(2), Key(3), Key(205)}) {
    EXPECT_EQ(leased_bytes(store.lease({}, key)), bytes_for(key));
  }
  store.check();
  succeeds([&] { store.close(); });  // it reports the writes that were lost
}

TEST(SlowTier, ALookupGivesWhatTheOthersHaveWhileABucketIsSilent) {
  const auto bucket = stocked({}, 3);
  std::promise<void> answer;
  BlockStore store({host_blocks(4), SteeredTier::of(bucket)}, watchful);
  put_block(store, 1);
  store.flush();
  bucket->at_each_question([go = answer.get_future().share()] { go.wait(); });
  EXPECT_EQ(store.lookup({}, keys_from(1, 3)), 1);
  EXPECT_EQ(store.prefetch({}, keys_from(1, 3)), 1);
  EXPECT_THAT(store.stats()[1].last_error, testing::HasSubstr("no answer"));
  answer.set_value();
  while (store.lookup({}, keys_from(1, 3)) != 3) {
    std::this_thread::yield();
  }
}

// With 64 slots the disk reads them in place, and with 4 it is given copies.
TEST(SlowTier, AStalledDiskHoldsUpNothingAndCatchesUp) {
  for (const std::size_t slots : {4, 64}) {
    const auto disk = steered(256);
    BlockStore store({host_blocks(slots), SteeredTier::of(disk)},
                     {.block_size = small_block, .timeout = hours(1), .stall = short_timeout});
    const Pause pause(*disk);
    put_blocks(store, 0, 100);
    EXPECT_EQ(leased_bytes(store.lease({}, 99)), bytes_for(99));
    const std::uint64_t lost = store.stats()[1].lost_writes;
    EXPECT_EQ(lost, 100 - slots);
    disk->pause(false);
    EXPECT_THAT([&] { store.flush(); },
                fails_with(ErrorCode::io, std::to_string(lost) + " writes"));
    EXPECT_EQ(disk->size(), slots);
    store.check();
  }
}

TEST(SlowTier, AStalledReadHoldsUpNoPut) {
  const auto disk = stocked(64, 8);
  BlockStore store({host_blocks(2), host_blocks(4), SteeredTier::of(disk)}, watchful);
  const Pause pause(*disk);
  EXPECT_EQ(store.prefetch({}, keys_from(1, 2)), 2);
  put_blocks(store, 100, 8);
  EXPECT_EQ(leased_bytes(store.lease({}, 107)), bytes_for(107));
  disk->pause(false);
  EXPECT_EQ(leased_bytes(store.lease({}, 2)), bytes_for(2));
  succeeds([&] { store.close(); });  // it reports the writes that were lost
}

// Each look finds progress, though the batch takes many times the timeout.
TEST(SlowTier, ADiskThatMakesProgressSlowsAPutAndLosesNothing) {
  const auto disk = steered(16);
  BlockStore store({host_blocks(2), SteeredTier::of(disk)},
                   {.block_size = small_block, .timeout = short_timeout, .stall = short_timeout});
  disk->keep_progressing();
  disk->pause(true);
  put_block(store, 0);
  disk->await_caller();
  auto putter = std::async(std::launch::async, [&] { put_blocks(store, 1, 7); });
  EXPECT_EQ(putter.wait_for(10 * short_timeout), std::future_status::timeout);
  disk->pause(false);
  putter.get();
  store.flush();
  EXPECT_EQ(disk->size(), 8);
}

TEST(SlowTier, AFlushAndACloseGiveUpOnAStalledDisk) {
  const auto disk = steered(16);
  const Pause pause(*disk);
  BlockStore store({host_blocks(2), SteeredTier::of(disk)},
                   {.block_size = small_block, .timeout = short_timeout, .stall = short_timeout});
  put_block(store, 1);
  const auto stalled = fails_with(ErrorCode::io, "no progress in 20 ms");
  EXPECT_THAT([&] { store.flush(); }, stalled);
  EXPECT_THAT([&] { store.erase({}, 1); }, stalled);
  EXPECT_THAT([&] { store.close(); }, stalled);
  EXPECT_THAT([&] { put_block(store, 2); }, fails_with(ErrorCode::invalid_argument, "closed"));
  disk->pause(false);
  while (disk.use_count() != 1) {  // the thread that was left behind closes the tier
    std::this_thread::yield();
  }
}

TEST(SlowTier, EveryWaitCanBeInterruptedAndLosesNothing) {
  const auto disk = stocked(16, 1);
  const auto bucket = steered({});
  std::promise<void> answer;
  BlockStore store({host_blocks(4), SteeredTier::of(disk), SteeredTier::of(bucket)},
                   {.block_size = small_block, .queue = 1, .timeout = hours(1), .stall = hours(1)});
  disk->pause(true);
  bucket->at_each_question([go = answer.get_future().share()] { go.wait(); });
  EXPECT_TRUE(is_interrupted([&] { store.lookup({}, keys_from(9, 1)); }));
  answer.set_value();
  put_block(store, 2);
  disk->await_caller();
  put_block(store, 3);
  EXPECT_TRUE(is_interrupted([&] { put_block(store, 4); }));
  EXPECT_TRUE(is_interrupted([&] { store.lease({}, 1); }));
  EXPECT_TRUE(is_interrupted([&] { store.draft(); }));
  EXPECT_TRUE(is_interrupted([&] { store.erase({}, 7); }));
  EXPECT_TRUE(is_interrupted([&] { store.flush(); }));
  EXPECT_EQ(store.stats()[0].held, 0);
  store.check();
  disk->pause(false);
  store.flush();
  EXPECT_EQ(disk->size(), 4);
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));

  const Pause pause(*disk);
  put_block(store, 5);
  EXPECT_TRUE(is_interrupted([&] { store.close(); }));
  disk->pause(false);
  while (disk.use_count() != 1) {
    std::this_thread::yield();
  }
}

TEST(SlowTier, ASignalsHandlerMayFlushWhileAPutWaits) {
  const auto disk = steered(16);
  BlockStore store({host_blocks(8), SteeredTier::of(disk)}, patient);
  disk->pause(true);
  std::size_t flushed = 0;
  const InterruptScope scope([&] {
    disk->pause(false);
    store.flush();
    flushed = disk->size();
    return false;
  });
  put_block(store, 0);
  disk->await_caller();
  put_blocks(store, 1, 3);
  EXPECT_EQ(flushed, 4);
}

TEST(SlowTier, AnExpiredBlockIsWrittenAgainByAStoreThatUsesIt) {
  const auto bucket = steered({});
  BlockStore store({host_blocks(2), SteeredTier::of(steered(16)), SteeredTier::of(bucket)},
                   patient);
  const std::vector<Key> keys = keys_from(1, 6);
  for (const Key key : keys) {
    put_block(store, key);
    store.flush();
  }
  for (const auto& use :
       std::vector<std::function<void(Key)>>{[&](Key key) { EXPECT_FALSE(put_block(store, key)); },
                                             [&](Key key) { EXPECT_TRUE(store.lease({}, key)); },
                                             [&](Key key) {
                                               EXPECT_EQ(store.lookup({}, {&key, 1}), 1);
                                             }}) {
    bucket->expire();
    std::for_each(keys.begin(), keys.end(), use);
    store.flush();
    BlockStore other({SteeredTier::of(bucket)}, patient);
    for (const Key key : keys) {
      EXPECT_EQ(leased_bytes(other.lease({}, key)), bytes_for(key));
    }
  }
  const std::size_t stored = bucket->counts().stored;
  store.lookup({}, keys);
  store.flush();
  EXPECT_EQ(bucket->counts().stored, stored);
}

}  // namespace
}  // namespace tenure::test
