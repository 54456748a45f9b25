// A store in memory: keys, leases, drafts, layouts and specs.
#include <sstream>
#include <thread>

#include "support/child.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {
namespace {

using testing::HasSubstr;

TEST(BlockStore, FindsTheLongestStoredPrefix) {
  BlockStore store({host_blocks(16)}, {.block_size = small_block});
  EXPECT_EQ(serve(store, {1, 2, 3}), 0);
  EXPECT_EQ(serve(store, {1, 2, 4, 5}), 2);
  EXPECT_EQ(store.lookup({}, std::vector<Key>{1, 9, 3}), 1);
  EXPECT_EQ(store.lookup({}, {}), 0);
  EXPECT_EQ(leased_bytes(store.lease({}, 5)), bytes_for(5));
  EXPECT_FALSE(store.lease({}, 9));
  std::ostringstream text;
  text << store;
  EXPECT_THAT(text.str(), HasSubstr("host: 5 of 16 blocks, 3 hits, 7 misses, 1.25 KiB written"));
}

TEST(BlockStore, TellsKeysApartByAllTheirBitsAndByNamespace) {
  BlockStore store({host_blocks(16)}, {.block_size = small_block});
  const Namespace base({.model = "ab", .dtype = "c"});
  ASSERT_TRUE(store.put(base, {7, 1}, region_of(bytes_for(1))));
  EXPECT_TRUE(store.lease(Namespace({.model = "ab", .dtype = "c"}), {7, 1}));
  EXPECT_FALSE(store.lease(base, 7));
  EXPECT_FALSE(store.lease(base, {1, 7}));
  for (const NamespaceOptions& other : {NamespaceOptions{.model = "a", .dtype = "bc"},
                                        {.model = "ab", .adapter = "c"},
                                        {.model = "ab", .dtype = "c", .rank = 1},
                                        {.model = "ab", .dtype = "c", .engine = "flash"}}) {
    EXPECT_FALSE(store.lease(Namespace(other), {7, 1}));
  }
}

TEST(BlockStore, NamespaceDigestsNeverChange) {
  EXPECT_EQ(to_string(Namespace({"gpt2", "f16", "", 1}).digest()),
            "f8d06f9aed6b1cef56548c7f61ce6969");
}

TEST(BlockStore, KeepsTheFirstBytesOfAKeyEvenInALowerTier) {
  BlockStore store({host_blocks(1), host_blocks(4)}, {.block_size = small_block});
  ASSERT_TRUE(put_block(store, 1));
  EXPECT_FALSE(store.put({}, 1, region_of(bytes_for(8))));
  ASSERT_TRUE(put_block(store, 2));
  ASSERT_FALSE(store.holds({}, 1, 0));
  EXPECT_FALSE(store.put({}, 1, region_of(bytes_for(8))));
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
  EXPECT_EQ(store.stats()[1].blocks, 2);
}

TEST(BlockStore, ALeaseOutlastsEvictionErasureAndTheStore) {
  auto store = open_store("tiers(host(size=512))", {.block_size = small_block});
  put_block(*store, 1);
  const Lease lease = store->lease({}, 1);
  const Address address = lease.view().address();
  serve(*store, {2});
  serve(*store, {3});
  EXPECT_TRUE(store->holds({}, 1, 0));
  EXPECT_TRUE(store->erase({}, 1));
  EXPECT_FALSE(store->erase({}, 1));
  EXPECT_FALSE(store->lease({}, 1));
  serve(*store, {4});
  store->check();
  store.reset();
  EXPECT_EQ(lease.view().address(), address);
  EXPECT_EQ(leased_bytes(lease), bytes_for(1));
}

TEST(BlockStore, ADraftIsInvisibleUntilPublishedAndATwinGivesWay) {
  BlockStore store({host_blocks(2)}, {.block_size = small_block});
  Draft first = store.draft();
  Draft twin = store.draft();
  first.copy_from(region_of(bytes_for(1)));
  twin.copy_from(region_of(bytes_for(2)));
  const std::size_t slot = first.slot();
  EXPECT_EQ(store.stats()[0].blocks, 0);
  EXPECT_EQ(store.publish(std::move(first), {}, 1).slot(), slot);
  const Lease lease = store.publish(std::move(twin), {}, 1);
  EXPECT_EQ(lease.slot(), slot);
  EXPECT_EQ(leased_bytes(lease), bytes_for(1));
  EXPECT_EQ(store.stats()[0].held, 1);
  EXPECT_THAT([&] { store.publish(Draft(), {}, 2); }, fails_with(ErrorCode::invalid_argument));
  store.check();
}

TEST(BlockStore, AWaitingPutGoesOnWhenALeaseIsReleased) {
  BlockStore store({host_blocks(1)}, {.block_size = small_block});
  put_block(store, 1);
  Lease lease = store.lease({}, 1);
  std::thread writer([&] { EXPECT_TRUE(put_block(store, 2)); });
  lease.release();
  writer.join();
  EXPECT_EQ(leased_bytes(store.lease({}, 2)), bytes_for(2));
}

TEST(BlockStore, RefusesBadCallsAndLosesNothing) {
  BlockStore store({host_blocks(1), SteeredTier::of(steered(4))}, {.block_size = small_block});
  put_block(store, 1);
  EXPECT_THAT([&] { store.put({}, 2, region_of("short")); },
              fails_with(ErrorCode::invalid_argument, "blocks of 256"));
  EXPECT_THAT([&] { store.lease({}, 1, {.tier = 2}); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_THAT([&] { store.lease({}, 1, {.tier = 1}); },
              fails_with(ErrorCode::invalid_argument, "not in memory"));
  EXPECT_THAT([&] { Lease().view(); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_TRUE(store.holds({}, 1, 0));
}

TEST(BlockStore, AForkedChildIsRefusedAndLeavesTheParentAlone) {
  const auto disk = steered(4);
  auto store = std::make_unique<BlockStore>(std::vector{host_blocks(2), SteeredTier::of(disk)},
                                            StoreOptions{.block_size = small_block});
  put_block(*store, 1);
  store->flush();
  Lease lease = store->lease({}, 1);
  EXPECT_TRUE(holds_in_child([&] {
    const bool refused =
        testing::Value([&] { store->lease({}, 1); }, fails_with(ErrorCode::not_accessible));
    lease.release();
    store.reset();
    return refused;
  }));
  EXPECT_EQ(leased_bytes(lease), bytes_for(1));
}

TEST(StoreSpec, ASizeHoldsExactlyItsBlocks) {
  const auto store = open_store("TIERS(cpu(size=1000), pool(shm, size=2k), eviction=LRU, queue=3)",
                                {.block_size = 100});
  EXPECT_EQ(store->options().eviction, Eviction::lru);
  EXPECT_EQ(store->options().queue, 3);
  for (const Key key : keys_from(0, 50)) {
    put_block(*store, key);
  }
  EXPECT_EQ(store->stats()[0].blocks, 10);
  EXPECT_EQ(store->stats()[1].blocks, 20);
}

TEST(StoreSpec, MistakesSayWhatWasMeant) {
  for (const auto& [spec, words] : std::vector<std::pair<std::string, std::string>>{
           {"tiers", "at least one tier"},
           {"teirs(host(size=1m))", "did you mean 'tiers'"},
           {"host(size=1m)", "'tiers(host(...))'"},
           {"defualt", "give 'default' to 'tenure serve'"},
           {"tiers(hots(size=1m))", "column 7: unknown tier 'hots'; did you mean 'host'"},
           {"tiers(host)", "needs the key 'size'"},
           {"tiers(host(szie=1m))", "column 12"},
           {"tiers(host(size=big))", "size:"},
           {"tiers(host(size=255))", "no room for a block"},
           {"tiers(null(size=1PiB))", "a tier holds from 1 to"},
           {"tiers(null(size=1m), host(size=1m))", "no bytes"},
           {"tiers(pool(disk(dir=" + testing::TempDir() + "), size=1m))", "without checksums"},
           {"tiers(host(size=1m), eviction=lur)", "did you mean 'lru'"},
           {"tiers(host(size=1m), queue=0)", "a queue"},
           {"tiers(host(size=1m), stall_ms=0)", "a stall time"}}) {
    EXPECT_THAT([text = spec] { open_store(text, {.block_size = small_block}); },
                fails_with(ErrorCode::invalid_configuration, words))
        << spec;
  }
  EXPECT_THAT([] { open_allocator("tiers(host(size=1m))"); },
              fails_with(ErrorCode::invalid_configuration, "block store"));
}

TEST(BlockLayout, GivesTheAddressOfEachPartInEachArrangement) {
  const BlockShape shape{.layers = 3, .part_size = 10};
  const Storage memory = host_source()->allocate(5 * 60);
  const auto offset = [&](const Layout& layout) {
    EXPECT_EQ(layout.blocks(), 5);
    EXPECT_EQ(layout.part(4, 2, 1).size(), 10);
    return layout.part(3, 1, 1).address() - memory.address();
  };
  EXPECT_EQ(offset(Layout::contiguous(memory, shape)), 3 * 60 + 20 + 10);
  EXPECT_EQ(offset(Layout::per_layer({memory}, shape)), 100 + 50 + 3 * 10);
  EXPECT_EQ(offset(Layout::per_layer({memory}, shape, LayerOrder::blocks_first)), 100 + 60 + 10);
  const std::vector<View> layers{memory.view(200, 100), memory.view(0, 100), memory.view(100, 100)};
  EXPECT_EQ(offset(Layout::per_layer(layers, shape)), 50 + 3 * 10);
}

TEST(BlockLayout, RefusesMemoryThatDoesNotFitTheShape) {
  const BlockShape shape{.layers = 2, .part_size = 10};
  const Storage memory = host_source()->allocate(120);
  const auto refused = fails_with(ErrorCode::invalid_argument);
  EXPECT_THAT([&] { Layout::contiguous(memory.view(0, 50), shape); }, refused);
  EXPECT_THAT([&] { Layout::contiguous(memory, {.layers = unlimited, .part_size = 9}); }, refused);
  EXPECT_THAT([&] { Layout::per_layer({}, shape); }, refused);
  EXPECT_THAT(
      [&] {
        Layout::per_layer({memory.view(0, 40), memory.view(40, 60)}, shape);
      },
      refused);
  const Layout layout = Layout::per_layer({memory}, shape);
  EXPECT_THAT([&] { layout.block(0); }, refused);
  EXPECT_THAT([&] { layout.part(3, 0, 0); }, fails_with(ErrorCode::out_of_bounds, "block 3"));
  EXPECT_THAT([&] { layout.part(0, 0, 2); }, fails_with(ErrorCode::out_of_bounds, "part 2"));
  EXPECT_THAT([&] { BlockStore({memory_tier(layout)}, {.block_size = 41}); },
              fails_with(ErrorCode::invalid_configuration, "blocks of 40"));
}

}  // namespace
}  // namespace tenure::test
