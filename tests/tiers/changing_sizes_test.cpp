// Room that passes from one block size to another while something still uses it: a device's queued
// work, a stalled disk, an upload, or a call on another thread.
#include <future>
#include <list>

#include "base/undo.hpp"
#include "support/cuda.hpp"
#include "tiers/sized_blocks.hpp"
#include "tiers/store/local_store.hpp"
#include "tiers/transfer/kv_cache.hpp"

namespace tenure::test {
namespace {

constexpr std::size_t size_limit = 32;

TEST(ChangingSizes, ASlotWaitsForTheDeviceWorkOfItsLastSize) {
  NEEDS_STAND_IN();
  for (const std::string memory : {"cuda:0", "pinned"}) {
    for (const bool is_read : {true, false}) {
      const TestStream stream;
      const Storage outside = open_source("cuda:0")->allocate(4 * KiB);
      const auto store = open_store("tiers(" + memory + "(size=4KiB))",
                                    {.block_size = 4 * KiB, .timeout = short_timeout});
      put_sized(*store, 4 * KiB, 1, 1);
      STAND_IN(hold_stream)(stream.raw());
      if (is_read) {
        store->lease({}, 1, {.stream = stream}).copy_to(outside);
      } else {
        store->draft({.stream = stream}).copy_from(outside);
      }
      const auto small = store->with_block_size(KiB);
      EXPECT_THROW(put_sized(*small, KiB, 1, 1), OutOfMemory);
      STAND_IN(release_stream)(stream.raw());
      synchronize(outside.place(), stream);
      put_sized(*small, KiB, 1, 4);
      EXPECT_EQ(count_intact(*store, KiB, 1, 4), 4);
      EXPECT_TRUE(!is_read || contents(outside) == sized_bytes(1, 4 * KiB));
      store->check();
    }
  }
}

// A folder whose sizes a test can steer.
class SteeredFolder final : public BackendSet {
 public:
  using Disks = std::map<std::size_t, std::shared_ptr<SteeredTier>>;

  SteeredFolder(Disks disks, std::size_t size) : disks_(std::move(disks)), size_(size) {}

  std::string name() const override { return "steered"; }
  std::size_t size() const noexcept override { return size_; }
  std::set<std::size_t> block_sizes() const override { return {}; }
  void require_fit(std::size_t /*block_size*/) const override {}
  std::shared_ptr<TierBackend> open(std::size_t size) override { return disks_.at(size); }
  void start(std::vector<std::string>& /*notes*/) override {}
  void remove(std::size_t /*block_size*/) noexcept override {}

 private:
  Disks disks_;
  std::size_t size_;
};

// The disk reads the slots of its first batches directly, and each size turns the memory over.
TEST(ChangingSizes, AStalledDiskHoldsUpNoSizeAndGetsNoWrongByte) {
  constexpr std::size_t disk_size = 256 * KiB;
  SteeredFolder::Disks disks;
  for (std::size_t size = 200; size < 400; size += 30) {
    disks[size] = steered(disk_size / size);
  }
  const Tier folder = make_tier({.backends = [&](std::size_t /*block_size*/) {
    return std::make_unique<SteeredFolder>(disks, disk_size);
  }});
  BlockStore store({host_blocks(48), folder}, {.stall = short_timeout});
  std::list<Pause> pauses;
  for (const auto& [size, disk] : disks) {
    const std::vector<Key> keys = keys_from(0, 8);
    pauses.emplace_back(*disk);
    const Layout source =
        Layout::contiguous(host_source()->allocate(8 * size), {.parts = 1, .part_size = size});
    for (const std::size_t block : first_blocks(8)) {
      copy(source.block(block), region_of(sized_bytes(block, size)));
    }
    ASSERT_THAT(outcome(store.save({}, keys, source, first_blocks(8), {.chained = false})),
                all_are(BlockStatus::done))
        << size;
    disk->await_caller();
    EXPECT_NO_THROW(put_sized(store, size, 8, 80)) << size;
    EXPECT_EQ(count_intact(store, size, 87, 1), 1);
    store.check();
  }
  pauses.clear();
  EXPECT_THAT([&] { store.flush(); }, fails_with(ErrorCode::io, "did not reach"));
  for (const auto& [size, disk] : disks) {
    count_intact(store, size, 0, 88);
  }
  store.check();
  succeeds([&] { store.close(); });  // it reports the other sizes' lost writes
}

// A server's sizes share one buffer, and a size tries its failed writes again as it closes.
TEST(ChangingSizes, ASizeThatHasMadeWayUploadsNothingFromTheBuffer) {
  const auto bucket = steered({});
  LocalStore store({SteeredTier::of(bucket)}, {}, host_source());
  const auto put = [&](std::size_t size) {
    store.put({{}, size}, region_of(sized_bytes(size, size)), {});
  };
  bucket->set(SteeredTier::Mode::fails);
  put(16);
  EXPECT_THROW(store.flush(), Error);
  bucket->set(SteeredTier::Mode::works);
  bucket->at_next_store([&] { put(17); });
  for (std::size_t size = 17; size <= 16 + size_limit; ++size) {
    store.require_block_size(size);
  }
  if (const Lease lease = store.lease(16, {{}, 16}, {})) {
    EXPECT_EQ(leased_bytes(lease), sized_bytes(16, 16));
  }
  store.check();
}

// No more than three sizes have blocks at once, so each new one finds another to make way.
TEST(ChangingSizes, CallsOfEverySizeLetSizesComeAndGo) {
  const auto store = open_store("tiers(pinned(size=64KiB))", {});
  put_sized(*store, 1000, 1, 1);
  std::atomic<bool> is_over{false};
  const auto ask = [&] {
    while (!is_over) {
      EXPECT_EQ(store->lookup({}, keys_from(1, 1)), 1);
      EXPECT_TRUE(leased_bytes(store->lease({}, 1)) == sized_bytes(1, 1000));
      EXPECT_THAT(store->contains({}, keys_from(0, 2)), testing::ElementsAre(false, true));
      store->flush();
    }
  };
  const auto change = [&](std::size_t first) {
    for (std::size_t channels = first; channels < 3 * size_limit; channels += 2) {
      const KvShape shape{.layers = 1, .blocks = 2, .heads = 1, .tokens = 1, .channels = channels};
      const KvCache source(1, shape, "cuda:0");
      const KvCache target(2, shape, "cuda:0");
      const Namespace space({.model = std::to_string(channels)});
      const BlockTransfer save =
          store->save(space, keys_from(1, 2), source.layout(), first_blocks(2));
      store->load(space, keys_from(1, 2), target.layout(), first_blocks(2));
      EXPECT_EQ(save.error(), "");
      EXPECT_TRUE(contents(target.memory) == source.initial);
      store->clear(space);
    }
  };
  const std::array askers{std::async(std::launch::async, ask), std::async(std::launch::async, ask)};
  const Undo stop([&] { is_over = true; });
  const auto other = std::async(std::launch::async, change, 1);
  change(2);
  other.wait();
  store->check();
}

}  // namespace
}  // namespace tenure::test
