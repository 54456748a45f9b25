// The calls for whole requests, the lookups that are no use, long keys and events.
#include "tiers/disk_folder.hpp"
#include "tiers/fixture.hpp"
#include "tiers/store.hpp"
#include "tiers/store/event_queues.hpp"

namespace tenure::test {
namespace {

using Statuses = std::vector<BlockStatus>;

// Calls `round` with the rest of the blocks until each has a status.
Statuses in_rounds(Blocks blocks, const std::function<Statuses(const Blocks&)>& round) {
  Statuses all;
  while (!blocks.keys.empty()) {
    const Statuses some = round(blocks);
    all.insert(all.end(), some.begin(), some.end());
    blocks.parent = blocks.keys[some.size() - 1];
    blocks.keys = blocks.keys.subspan(some.size());
  }
  return all;
}

Blocks request_of(const BlockStore& store, const std::vector<Key>& keys, LayoutDigest layout = 0) {
  return {store.options().block_size, Namespace().digest(), keys, {}, true, layout};
}

// The layout decides a block's bytes too.
std::string bytes_in(const Blocks& blocks, std::size_t index) {
  return bytes_for({blocks.keys[index].low, blocks.layout}, blocks.block_size);
}

Statuses save_request(BlockStore& handle, const Blocks& request) {
  Store& store = *StoreAccess::store_of(handle);
  return in_rounds(request, [&](const Blocks& blocks) {
    HeldSlots drafts = store.reserve(blocks);
    const Statuses statuses = drafts.statuses;
    for (std::size_t i = 0; i < statuses.size(); ++i) {
      if (statuses[i] == BlockStatus::done) {
        copy(drafts.lender->layout().block(drafts.slots[i]), region_of(bytes_in(blocks, i)));
      }
    }
    store.commit(std::move(drafts), blocks);
    return statuses;
  });
}

// Returns how many it got, and fails the test if any has wrong bytes.
std::size_t load_request(BlockStore& store, const Blocks& request) {
  return std::ranges::count(
      in_rounds(request,
                [&](const Blocks& blocks) {
                  const HeldSlots leases = StoreAccess::store_of(store)->acquire(blocks);
                  for (std::size_t i = 0; i < leases.slots.size(); ++i) {
                    EXPECT_TRUE(leases.statuses[i] == BlockStatus::missing ||
                                read_all(leases.lender->layout().block(leases.slots[i])) ==
                                    bytes_in(blocks, i));
                  }
                  return leases.statuses;
                }),
      BlockStatus::done);
}

TEST(LongKey, ShortOnesAreThemselvesAndTheDigestOfLongOnesNeverChanges) {
  EXPECT_EQ(Key::from_hex("0102"), Key(0x0201));
  EXPECT_EQ(Key::from_hex("0000000000000000fF"), Key(0, 255));
  EXPECT_EQ(to_string(Key::from_hex(std::string(64, 'a'))), "d794843555498821dbfa9044e7d42c0d");
  for (const std::string& bad : {std::string(), std::string("abc"), std::string("0x12"),
                                 std::string("-1"), std::string(130, '0')}) {
    EXPECT_THAT([&] { Key::from_hex(bad); }, fails_with(ErrorCode::invalid_argument)) << bad;
  }
}

TEST(Peek, IsNoUseAndAPutTellsWhyItStoredNothing) {
  BlockStore store({host_blocks(2)}, {.block_size = small_block, .eviction = Eviction::lru});
  put_block(store, 1);
  put_block(store, 2);
  EXPECT_EQ(store.peek({}, keys_from(1, 1)), 1);
  EXPECT_EQ(store.stats()[0].hits, 0);
  put_block(store, 3, 2);
  EXPECT_EQ(store.peek({}, keys_from(1, 1)), 0);
  const std::string bytes = bytes_for(4);
  EXPECT_EQ(store.put({}, 3, region_of(bytes)).status, BlockStatus::already_stored);
  EXPECT_EQ(store.put({}, 4, region_of(bytes), {.parent = 3}).status, BlockStatus::no_room);
}

TEST(Request, ThatIsLargerThanALoneTierKeepsItsHead) {
  BlockStore store({host_blocks(18)}, {.block_size = small_block});
  serve(store, keys_from(100, 10));
  const std::vector<Key> keys = keys_from(1, 40);
  Statuses expected(40, BlockStatus::no_room);
  std::fill_n(expected.begin(), 18, BlockStatus::done);
  EXPECT_EQ(save_request(store, request_of(store, keys)), expected);
  std::fill_n(expected.begin(), 18, BlockStatus::already_stored);
  EXPECT_EQ(save_request(store, request_of(store, keys)), expected);
  EXPECT_EQ(load_request(store, request_of(store, keys)), 18);
  EXPECT_EQ(store.stats()[0].held, 0);
  store.check();
}

TEST(Request, ThatWasReservedBeforeAClearingIsStoredAfterIt) {
  BlockStore handle({host_blocks(8)}, {.block_size = small_block});
  Store& store = *StoreAccess::store_of(handle);
  const std::vector<Key> keys = keys_from(1, 3);
  put_block(handle, 1);
  HeldSlots drafts = store.reserve(request_of(handle, keys));
  EXPECT_EQ(handle.clear({}), 1);
  store.commit(std::move(drafts), request_of(handle, keys));
  EXPECT_THAT(handle.contains({}, keys), testing::ElementsAre(false, true, true));
  handle.check();
}

class DiskRequest : public DiskFolder {
 protected:
  BlockStore open(std::size_t in_memory, std::size_t on_disk) const {
    return {
        {host_blocks(in_memory, block_size), disk_tier({.dir = dir, .size = on_disk * block_size})},
        {.block_size = block_size, .eviction = Eviction::lru, .stall = std::chrono::hours(1)}};
  }

  std::size_t block_size = small_block;
};

TEST_F(DiskRequest, PassesThroughLessMemoryInRunsAndLosesOnlyADamagedBlock) {
  block_size = 64 * KiB;
  const std::vector<Key> keys = keys_from(1, 40);
  {
    BlockStore store = open(24, 32);
    EXPECT_EQ(save_request(store, request_of(store, keys)), Statuses(40, BlockStatus::done));
  }
  flip_bit(data_path, 8 * DiskGeometry(block_size).block_offset(3));
  BlockStore store = open(24, 32);
  EXPECT_EQ(store.lookup({}, keys), 32);
  EXPECT_EQ(load_request(store, request_of(store, keys)), 31);
  store.check();
}

TEST_F(DiskRequest, AnotherLayoutMissesUntilItIsSaved) {
  const std::vector<Key> keys = keys_from(1, 6);
  for (const LayoutDigest layout : {1, 2, 3}) {
    BlockStore store = open(8, 8);
    EXPECT_EQ(load_request(store, request_of(store, keys, layout)), 0);
    EXPECT_EQ(load_request(store, request_of(store, keys, layout - 1)), layout == 1 ? 0 : 6);
    EXPECT_EQ(save_request(store, request_of(store, keys, layout)), Statuses(6, BlockStatus::done));
    EXPECT_EQ(load_request(store, request_of(store, keys, layout)), 6);
    EXPECT_EQ(load_request(store, request_of(store, keys, 9)), 0);
    store.check();
  }
}

TEST_F(DiskRequest, UnchainedBlocksStaySoThroughALookupAndARestart) {
  const std::vector<Key> keys = keys_from(1, 4);
  {
    BlockStore store = open(4, 4);
    Blocks request = request_of(store, keys);
    request.chained = false;
    save_request(store, request);
  }
  BlockStore store = open(4, 4);
  EXPECT_EQ(store.lookup({}, keys), 4);
  EXPECT_EQ(load_request(store, request_of(store, keys)), 4);
  put_block(store, 9);
  EXPECT_THAT(store.contains({}, keys), testing::ElementsAre(false, true, true, true));
}

TEST(Events, TellOfTheFirstCopyAndTheLast) {
  BlockStore store({host_blocks(1), host_blocks(2)}, {.block_size = small_block});
  const auto events = store.subscribe();
  serve(store, keys_from(1, 2));
  put_block(store, 3);
  store.lease({}, 1);
  store.clear({});
  std::string text;
  for (const BlockEvent& event : events->take()) {
    text += (event.kind == BlockEvent::Kind::stored ? " +" : " -") + std::to_string(event.key.low) +
            (event.parent ? "<" + std::to_string(event.parent->low) : "");
  }
  EXPECT_EQ(text, " +1 +2<1 +3 -2 -1 -3");
}

TEST(Events, AQueueThatOverflowsSaysSoAndKeepsTheLatest) {
  store::EventQueues queues;
  auto events = queues.subscribe();
  for (std::uint64_t key = 0; key <= store::EventQueues::limit; ++key) {
    queues.push({.kind = BlockEvent::Kind::stored, .key = key});
  }
  const std::vector<BlockEvent> taken = events->take();
  EXPECT_EQ(taken[0].kind, BlockEvent::Kind::lost);
  EXPECT_EQ(taken[1].key, Key(1));
  EXPECT_TRUE(events->take().empty());
  events.reset();
  queues.push({});
  EXPECT_TRUE(queues.empty());
}

}  // namespace
}  // namespace tenure::test
