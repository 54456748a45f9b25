// Saves and loads of a cache on a device. The stand-in driver reports a missing wait; on a real one
// it shows as wrong bytes, since the stream is kept busy ahead of the work that matters.
#include "base/undo.hpp"
#include "storage/cuda/api.hpp"
#include "support/graphs.hpp"
#include "tiers/transfer/kv_cache.hpp"

namespace tenure::test {
namespace {

class DeviceTransfer : public testing::Test {
 protected:
  void keep_busy() {
    for (int i = 0; i < 8 && !on_stand_in(); ++i) {
      fill(ballast, 0, stream);
    }
  }

  // Moves all blocks but one, in reverse.
  static void expect_round_trip(BlockStore& store, const KvShape& shape,
                                const char* memory = "cuda:0") {
    const KvCache source(1, shape, memory);
    const KvCache target(2, shape, memory);
    const BlockIds from = first_blocks(shape.blocks - 1);
    const BlockIds to(from.rbegin(), from.rend());
    stock(store, source, from.size());
    const BlockTransfer load = store.load({}, keys_from(1, to.size()), target.layout(), to);
    EXPECT_THAT(outcome(load), all_are(BlockStatus::done)) << load.error();
    EXPECT_TRUE(contents(target.memory) == target.after_copy(source, from, to))
        << shape.order << " on " << memory;
  }

  const TestStream stream;
  const Storage ballast = open_source("cuda:0")->allocate(on_stand_in() ? 1 : 256 * MiB);
  const KvCache source{1, {}, "cuda:0"};
  const KvCache target{2, {}, "cuda:0"};
  const std::vector<Key> keys = keys_from(1, 12);
  const BlockIds blocks = first_blocks(12);
  const std::shared_ptr<BlockStore> store = open_store("tiers(host(size=1MiB))", {});
};

TEST_F(DeviceTransfer, MovesEveryLayoutThroughEveryKindOfTier) {
  for (const std::string tier : {"host(", "shm(", "pinned(", "cuda:0(", "unified:0("}) {
    const std::string spec = "tiers(" + tier + "size=1MiB))";
    for (const std::string& order : kv_orders) {
      expect_round_trip(*open_store(spec, {}), {.order = order, .blocks = 24, .channels = 16});
    }
    for (const char* memory : {"host", "pinned", "unified:0", "cuda:0"}) {
      expect_round_trip(*open_store(spec, {}), {}, memory);
    }
  }
}

TEST_F(DeviceTransfer, MovesBlocksBetweenTwoDevices) {
  NEEDS_TWO_DEVICES();
  expect_round_trip(*open_store("tiers(cuda:1(size=1MiB))", {}), {});
}

TEST_F(DeviceTransfer, ComesAfterTheWorkOnItsStream) {
  for (const char* memory : {"cuda:0", "pinned"}) {
    const KvCache cache(3, {}, memory);
    const KvCache seen(4, {}, "cuda:0");
    const Namespace space({.model = memory});
    keep_busy();
    copy(cache.memory, source.memory, stream);
    store->save(space, keys, cache.layout(), blocks, {.stream = stream}).wait();
    copy(cache.memory, target.memory, stream);
    keep_busy();
    copy(seen.memory, cache.memory, stream);
    store->load(space, keys, cache.layout(), blocks, {.stream = stream}).wait();
    EXPECT_TRUE(contents(cache.memory) == source.initial);
    EXPECT_TRUE(contents(seen.memory, stream) == target.initial);
  }
}

TEST_F(DeviceTransfer, OrdersAStreamAfterEachLayerWithoutTheHostWaiting) {
  const KvShape shape{.blocks = 4, .tokens = 1, .channels = 256 * KiB};
  const KvCache from(1, shape, "cuda:0");
  const KvCache to(2, shape, "cuda:0");
  const KvCache seen(3, shape, "cuda:0");
  const auto large = open_store("tiers(pinned(size=24MiB))", {});
  stock(*large, from, 4);
  const TestStream reader;
  keep_busy();
  if (on_stand_in()) {
    STAND_IN(hold_stream)(stream.raw());
    fill(ballast, 0, stream);
  }
  const BlockTransfer load =
      large->load({}, keys_from(1, 4), to.layout(), first_blocks(4), {.stream = stream});
  for (std::size_t layer = 0; layer < 3; ++layer) {
    load.wait_for_layer(layer, reader);
    copy(seen.memory.view(layer * 2 * MiB, 2 * MiB), to.memory.view(layer * 2 * MiB, 2 * MiB),
         reader);
  }
  if (on_stand_in()) {
    EXPECT_FALSE(load.done());
    STAND_IN(release_stream)(stream.raw());
  }
  EXPECT_TRUE(contents(seen.memory, reader) == from.initial);
}

TEST_F(DeviceTransfer, CancelsASaveWithoutWaitingForItsStream) {
  NEEDS_STAND_IN();
  STAND_IN(hold_stream)(stream.raw());
  fill(source.memory, 0, stream);
  BlockTransfer save = store->save({}, keys, source.layout(), blocks, {.stream = stream});
  EXPECT_FALSE(save.wait(std::chrono::milliseconds(5)));
  save.cancel();
  STAND_IN(release_stream)(stream.raw());
  EXPECT_THAT(save.statuses(), all_are(BlockStatus::cancelled));
  stock(*store, source, 12);
}

TEST_F(DeviceTransfer, RefusesACapturingStream) {
  const TestGraph graph(stream);
  EXPECT_THAT([&] { store->save({}, keys, source.layout(), blocks, {.stream = stream}); },
              fails_with(ErrorCode::operation_failed, "being captured"));
}

TEST_F(DeviceTransfer, MakesOneBatchedCopyAndPinsOnce) {
  NEEDS_STAND_IN();
  const auto large = open_store("tiers(shm(size=256MiB))", {});
  STAND_IN(reset_counts)();
  stock(*large, source, 12);
  large->load({}, keys, target.layout(), blocks).wait();
  EXPECT_EQ(STAND_IN(calls_to)("cuMemcpyBatchAsync_v2"), 2);
  EXPECT_EQ(STAND_IN(calls_to)("cuMemcpyAsync"), 0);
  EXPECT_EQ(STAND_IN(calls_to)("cuMemHostRegister_v2"), 1);
}

TEST_F(DeviceTransfer, FallsBackToAnOlderBatchAndToUnpinnedPieces) {
  NEEDS_STAND_IN();
  const Undo reset([] { STAND_IN(reset_settings)(); });
  STAND_IN(fail_nth)(1, cuda::error_not_supported, "cuMemcpyBatchAsync_v2", 0);
  STAND_IN(keep_failing)();
  STAND_IN(reset_counts)();
  expect_round_trip(*store, {});
  EXPECT_EQ(STAND_IN(calls_to)("cuMemcpyBatchAsync"), 2);
  STAND_IN(refuse_pinning)(0, 0, cuda::error_out_of_memory);
  expect_round_trip(*open_store("tiers(host(size=1MiB))", {}), {});
}

TEST_F(DeviceTransfer, SharesTheBatchWithAPutIntoAScatteredTier) {
  NEEDS_STAND_IN();
  const Layout layers =
      Layout::per_layer({target.memory}, {.layers = 3, .part_size = kv_block / 6});
  BlockStore scattered({memory_tier(layers)}, {.block_size = kv_block});
  STAND_IN(reset_counts)();
  scattered.put({}, 1, source.memory.view(0, kv_block), {.stream = stream});
  EXPECT_EQ(STAND_IN(calls_to)("cuMemcpyBatchAsync_v2"), 1);
  EXPECT_EQ(leased_bytes(scattered.lease({}, 1)), source.initial.substr(0, kv_block));
}

TEST_F(DeviceTransfer, LeavesTheCallersTierUnpinned) {
  NEEDS_STAND_IN();
  BlockStore borrowing({engine_blocks({.parts = 1, .part_size = kv_block}, 16)},
                       {.block_size = kv_block});
  STAND_IN(reset_counts)();
  expect_round_trip(borrowing, {});
  EXPECT_EQ(STAND_IN(calls_to)("cuMemHostRegister_v2"), 0);
}

// No chunk of whole pages has whole blocks of this size, so one block lies across a border.
TEST_F(DeviceTransfer, SplitsEveryCopyAtTheBorderOfTwoPinnedChunks) {
  const std::size_t size = 11 * MiB + 1;
  const Layout layout = Layout::contiguous(open_source("cuda:0")->allocate(3 * size),
                                           {.parts = 1, .part_size = size});
  const auto large = open_store("tiers(host(size=34MiB))", {.block_size = size});
  fill(layout.views()[0], 5);
  EXPECT_THAT(outcome(large->save({}, keys_from(1, 3), layout, first_blocks(3))),
              all_are(BlockStatus::done));
  fill(layout.views()[0], 6);
  for (const std::size_t block : first_blocks(3)) {
    large->lease({}, block + 1).copy_to(layout.block(block));
    EXPECT_EQ(last_byte(layout.block(block).region()), 5);
  }
}

TEST_F(DeviceTransfer, ReportsEachFailedCallAndLosesNothing) {
  NEEDS_STAND_IN();
  for (std::uint64_t nth = 1;; ++nth) {
    const auto fresh = open_store("tiers(host(size=1MiB))", {});
    set_contents(target.memory, target.initial);
    bool is_loaded = false;
    STAND_IN(fail_nth)(nth, cuda::error_invalid_value, nullptr, 0);
    succeeds([&] {
      const BlockTransfer save = fresh->save({}, keys, source.layout(), blocks);
      const BlockTransfer load = fresh->load({}, keys, target.layout(), blocks);
      is_loaded = outcome(load).back() == BlockStatus::done;
      EXPECT_TRUE(is_loaded || (save.error() + load.error()).find("failed") != std::string::npos);
    });
    STAND_IN(cancel_fault)();
    EXPECT_TRUE(!is_loaded || contents(target.memory) == source.initial) << "call " << nth;
    EXPECT_EQ(fresh->stats()[0].held, 0);
    if (STAND_IN(fault_fired)() == nullptr) {
      EXPECT_TRUE(is_loaded);
      break;
    }
  }
}

}  // namespace
}  // namespace tenure::test
