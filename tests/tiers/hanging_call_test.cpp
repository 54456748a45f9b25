// One call of a tier that does not return, while the tier's other calls go on.
#include <future>
#include <thread>

#include "base/undo.hpp"
#include "support/interrupt.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {
namespace {

// Holds the thread that runs its action, until it is ended or destroyed.
class Hang {
 public:
  std::function<void()> action() {
    return [entered = entered_, ended = end_->get_future().share()] {
      entered->set_value();
      ended.wait();
    };
  }
  void await_caller() { entered_->get_future().wait(); }
  void end() { end_.reset(); }

 private:
  std::shared_ptr<std::promise<void>> entered_ = std::make_shared<std::promise<void>>();
  std::optional<std::promise<void>> end_{std::in_place};
};

constexpr StoreOptions never_giving_up{
    .block_size = small_block, .timeout = std::chrono::hours(1), .stall = std::chrono::hours(1)};

// Long enough for the calls that do not hang, on a busy machine.
constexpr StoreOptions soon_giving_up{
    .block_size = small_block, .timeout = 10 * short_timeout, .stall = 10 * short_timeout};

// A thread that was left behind closes the tier when its call ends.
void await_last_thread(const std::shared_ptr<SteeredTier>& tier) {
  while (tier.use_count() != 1) {
    std::this_thread::yield();
  }
}

TEST(HangingRead, DoesNotKeepAReplacedCopyFromBeingErased) {
  const auto disk = stocked(8, 1);
  BlockStore store({host_blocks(4), SteeredTier::of(disk)}, never_giving_up);
  disk->fail_nth(1);
  EXPECT_FALSE(store.lease({}, 1));
  Hang read;
  disk->at_next_load(read.action());
  store.prefetch({}, keys_from(1, 1));
  read.await_caller();
  // The put waits for the read, after it has dropped the copy on the disk.
  EXPECT_TRUE(is_interrupted([&] { store.publish(store.draft(), {}, 1); }));
  store.erase({}, 1);
  EXPECT_EQ(disk->size(), 0);
}

TEST(HangingRead, OfAnExpiredBlockHoldsUpNoUploadAndNoClose) {
  const auto disk = stocked(8, 1);
  const auto bucket = steered({});
  BlockStore store({host_blocks(8), SteeredTier::of(disk), SteeredTier::of(bucket)},
                   soon_giving_up);
  Hang read;
  disk->at_next_load(read.action());
  store.lookup({}, keys_from(1, 1));
  read.await_caller();
  serve(store, keys_from(2, 4));
  store.close();
  EXPECT_EQ(bucket->size(), 4);
  read.end();
  await_last_thread(disk);
}

TEST(HangingRead, OfAFailedUploadFailsTheFlushUntilItEnds) {
  const auto disk = steered(8);
  const auto bucket = steered({});
  BlockStore store({host_blocks(1), SteeredTier::of(disk), SteeredTier::of(bucket)},
                   soon_giving_up);
  bucket->set(SteeredTier::Mode::fails);
  put_block(store, 1);
  EXPECT_THROW(store.flush(), Error);
  store.draft().release();  // now only the disk has it
  bucket->set(SteeredTier::Mode::works);
  Hang read;
  disk->at_next_load(read.action());
  EXPECT_THAT([&] { store.flush(); }, fails_with(ErrorCode::transport, "they are on tier 1"));
  read.end();
  while (bucket->size() == 0) {
    std::this_thread::yield();
  }
  store.close();
  BlockStore other({SteeredTier::of(bucket)}, never_giving_up);
  EXPECT_EQ(leased_bytes(other.lease({}, 1)), bytes_for(1));
}

TEST(HangingRead, OfAnExpiredBlockDoesNotUploadItAfterItsErasure) {
  const auto disk = stocked(8, 1);
  const auto bucket = steered({});
  BlockStore store({host_blocks(8), SteeredTier::of(disk), SteeredTier::of(bucket)},
                   never_giving_up);
  Hang read;
  disk->at_next_load(read.action());
  store.lookup({}, keys_from(1, 1));
  read.await_caller();
  disk->fail_nth(1);  // the erasure, so that the read still finds the block
  succeeds([&] { store.erase({}, 1); });
  read.end();
  store.flush();
  EXPECT_EQ(bucket->size(), 0);
}

TEST(HangingRead, LetsALeaseTakeTheBlockFromAnotherTier) {
  for (const auto& other : {stocked({}, 1), stocked(8, 1)}) {
    const auto disk = stocked(8, 1);
    BlockStore store(
        {host_blocks(2), host_blocks(4), SteeredTier::of(disk), SteeredTier::of(other)},
        {.block_size = small_block,
         .timeout = std::chrono::hours(1),
         .stall = soon_giving_up.stall});
    Hang read;
    disk->at_next_load(read.action());
    EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
    store.check();
    read.end();
    store.flush();
    EXPECT_EQ(store.stats()[0].blocks, 1);
    store.check();
  }
}

TEST(HangingFlush, FailsAFlushAnErasureAndAClose) {
  const auto disk = steered(8);
  BlockStore store({host_blocks(4), SteeredTier::of(disk)}, soon_giving_up);
  Hang flush;
  disk->at_next_flush(flush.action());
  const auto stalled = fails_with(ErrorCode::io, "a flush of tier 1 (steered) made no progress");
  EXPECT_THAT([&] { store.flush(); }, stalled);
  EXPECT_THAT([&] { store.erase({}, 1); }, stalled);
  EXPECT_THAT([&] { store.close(); }, stalled);
  flush.end();
  await_last_thread(disk);
}

TEST(HangingUpload, AFlushThatItInterruptsForgetsNoLoss) {
  const auto disk = steered(8);
  const auto bucket = steered({});
  BlockStore store({host_blocks(1), SteeredTier::of(disk), SteeredTier::of(bucket)},
                   never_giving_up);
  disk->set(SteeredTier::Mode::fails);
  put_block(store, 1);
  EXPECT_THROW(store.flush(), Error);
  disk->set(SteeredTier::Mode::works);
  Hang upload;
  bucket->at_next_store(upload.action());
  put_block(store, 2);
  const std::size_t flushes = disk->counts().flushes;
  {
    int checks = 0;  // the first may come before the store has seen the disk's flush end
    const InterruptScope scope([&] { return disk->counts().flushes != flushes && ++checks == 2; });
    EXPECT_THROW(store.flush(), Interrupted);
  }
  upload.end();
  EXPECT_THAT([&] { store.flush(); }, fails_with(ErrorCode::io, "1 write did not reach tier 1"));
  store.flush();
}

// Each upload puts the next block, so the bucket is never idle.
TEST(EndlessUploads, DoNotKeepAFlushFromEnding) {
  const auto bucket = steered({});
  std::atomic<bool> ended = false;
  std::promise<void> stopped;
  std::function<void()> put_another;
  BlockStore store({host_blocks(8), SteeredTier::of(bucket)}, never_giving_up);
  put_another = [&, key = std::uint64_t{1}]() mutable {
    if (ended) {
      stopped.set_value();
      return;
    }
    bucket->at_next_store([&] { put_another(); });
    put_block(store, ++key);
  };
  put_block(store, 1);
  store.flush();
  const Lease kept = store.lease({}, 1);
  store.flush();
  bucket->at_next_store([&] { put_another(); });
  put_block(store, 0);
  EXPECT_FALSE(put_block(store, 1));  // the bucket is asked whether it still has it
  store.flush();
  ended = true;
  stopped.get_future().wait();
}

TEST(HangingFlush, HoldsUpASecondCloseAndTheExitWhileAnotherThreadCloses) {
  const auto disk = steered(8);
  BlockStore store({host_blocks(4), SteeredTier::of(disk)}, never_giving_up);
  Hang flush;
  disk->at_next_flush(flush.action());
  put_block(store, 1);
  auto first = std::async(std::launch::async, [&] { store.close(); });
  flush.await_caller();
  EXPECT_TRUE(is_interrupted([&] { store.close(); }));
  const InterruptScope scope([&] {
    flush.end();
    return false;
  });
  flush_open_stores();
  EXPECT_EQ(disk.use_count(), 1);
  flush.end();
  first.get();
}

TEST(HangingWrite, IsNotWaitedForAgainAfterAnInterruptedExit) {
  const auto disk = steered(8);
  Hang write;
  disk->at_next_store(write.action());
  testing::internal::CaptureStderr();
  {
    BlockStore store({host_blocks(4), SteeredTier::of(disk)}, never_giving_up);
    put_block(store, 1);
    is_interrupted(flush_open_stores);
    flush_open_stores();
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "tenure: a block store was interrupted before it had finished its writes\n");
  write.end();
  await_last_thread(disk);
}

}  // namespace
}  // namespace tenure::test
