// A store's calls through a server, and what becomes of them when it is away.
#include <future>
#include <numeric>

#include "server/fixture.hpp"
#include "support/child.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "tenure/tiers.h"

namespace tenure::test {
namespace {

using ServerClient = Served;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<Key> first_keys(std::size_t count) {
  std::vector<Key> keys;
  keys.reserve(count);
  for (std::uint64_t number = 0; number < count; ++number) {
    keys.emplace_back(number, ~number);
  }
  return keys;
}

TEST_F(ServerClient, SeesWhatAnotherPutUntilItIsErased) {
  start();
  const auto writer = client();
  const auto reader = client();
  const std::vector<Key> keys = first_keys(3);
  EXPECT_EQ(put(*writer, keys[0]), BlockStatus::done);
  EXPECT_EQ(put(*writer, keys[1], keys[0]), BlockStatus::done);
  EXPECT_EQ(put(*reader, keys[0]), BlockStatus::already_stored);
  writer->close();
  EXPECT_THAT([&] { writer->lookup(space, keys); },
              fails_with(ErrorCode::invalid_argument, "closed"));

  EXPECT_EQ(reader->peek(space, keys), 2);
  EXPECT_EQ(reader->stats().front().hits, 0);
  EXPECT_EQ(reader->lookup(space, keys), 2);
  EXPECT_EQ(reader->stats().front().hits, 2);
  EXPECT_EQ(reader->prefetch(space, keys), 2);
  EXPECT_THAT(reader->contains(space, keys), ElementsAre(true, true, false));
  EXPECT_EQ(read(*reader, keys[1]), bytes_of(keys[1]));
  EXPECT_EQ(read(*reader, keys[2]), "");
  EXPECT_TRUE(reader->holds(space, keys[1], 0));
  EXPECT_THAT([&] { reader->holds(space, keys[1], 1); }, fails_with(ErrorCode::out_of_bounds));
  EXPECT_TRUE(reader->erase(space, keys[1]));
  EXPECT_FALSE(reader->erase(space, keys[1]));
  EXPECT_EQ(reader->clear(space), 1);
  EXPECT_EQ(reader->lookup(space, keys), 0);
  reader->flush();
  reader->check();
}

TEST_F(ServerClient, PublishesADraftInPlace) {
  start();
  const auto store = client();
  Draft draft = store->draft();
  const Address address = draft.view().address();
  draft.copy_from(region_of(bytes_of(7)));
  Lease lease = store->publish(std::move(draft), space, 7);
  EXPECT_EQ(lease.view().address(), address);
  EXPECT_EQ(read(*client(), 7), bytes_of(7));

  Lease again = store->publish(store->draft(), space, 7);
  EXPECT_EQ(again.slot(), lease.slot());
  lease.release();
  EXPECT_EQ(held(*store), 1);
  again.release();
  EXPECT_EQ(held(*store), 0);

  const auto other = open_store("tiers(host(size=64KiB))", {.block_size = block});
  EXPECT_THAT([&] { store->publish(other->draft(), space, 8); },
              fails_with(ErrorCode::invalid_argument, "another store's"));
}

TEST_F(ServerClient, TakesBlockSizesFromItsClients) {
  start();
  EXPECT_EQ(put(*client(100), 1), BlockStatus::done);
  EXPECT_EQ(put(*client(block), 2), BlockStatus::done);
  EXPECT_EQ(read(*client(100), 1), bytes_of(1, 100));
  EXPECT_EQ(read(*client(block), 1), "");
  EXPECT_EQ(read(*client(0), 2), bytes_of(2));
  EXPECT_THAT([&] { client(1 * MiB); }, fails_with(ErrorCode::invalid_configuration));
}

TEST_F(ServerClient, SplitsAListThatNoMessageHolds) {
  start("host(size=128KiB)");
  const auto store = client(8);
  const std::vector<Key> keys = first_keys(2 * server::max_keys + 10);
  const std::size_t stored = server::max_keys + 5;
  Storage memory = host_source()->allocate(8 * stored);
  std::vector<std::size_t> ids(stored);
  std::iota(ids.begin(), ids.end(), 0);
  const Layout layout = Layout::contiguous(memory, {.parts = 1, .part_size = 8});
  store->save(space, std::span(keys).first(stored), layout, ids).wait();
  EXPECT_EQ(store->lookup(space, keys), stored);
  EXPECT_EQ(std::ranges::count(store->contains(space, keys), true), stored);
}

TEST_F(ServerClient, KeepsALeaseAfterItsCloseAndTheServers) {
  start();
  auto store = client();
  put(*store, 1);
  const Lease lease = store->lease(space, 1);
  store.reset();
  const auto other = client();
  for (std::uint64_t key = 2; key < 4 * slots; ++key) {
    put(*other, key);
  }
  EXPECT_EQ(text_of(lease), bytes_of(1));
  server.reset();
  EXPECT_EQ(text_of(lease), bytes_of(1));
}

TEST_F(ServerClient, MissesWhileTheServerIsAwayAndReconnects) {
  const auto store = client();
  const std::vector<Key> keys{1};
  const auto expect_misses = [&] {
    EXPECT_EQ(put(*store, 1), BlockStatus::failed);
    EXPECT_EQ(store->lookup(space, keys), 0);
    EXPECT_FALSE(store->lease(space, 1));
    EXPECT_THAT(store->stats().front().last_error, HasSubstr("no server listens at"));
    EXPECT_THAT([&] { store->erase(space, 1); }, fails_with(ErrorCode::transport, path()));
    EXPECT_THAT([&] { store->flush(); }, fails_with(ErrorCode::transport));
  };
  expect_misses();
  EXPECT_THAT([&] { BlockStore({server_tier({.socket = path(), .required = true})}, {}); },
              fails_with(ErrorCode::transport, "no server listens"));
  start();
  EXPECT_EQ(put(*store, 1), BlockStatus::done);
  Draft draft = store->draft();
  server.reset();
  expect_misses();

  start();
  EXPECT_THAT([&] { store->publish(std::move(draft), space, 2); },
              fails_with(ErrorCode::transport));
  EXPECT_EQ(put(*store, 1), BlockStatus::done);
  start();
  EXPECT_EQ(put(*store, 1), BlockStatus::done) << "its first call reaches the new server";
}

TEST_F(ServerClient, GetsEventsAndHearsOfTheirLoss) {
  using Kind = BlockEvent::Kind;
  start("host(size=64KiB)");
  const auto store = client(8);
  const auto events = store->subscribe();
  const auto kinds = [&] {
    std::vector<Kind> taken;
    std::ranges::transform(events->take(), std::back_inserter(taken), &BlockEvent::kind);
    return taken;
  };
  put(*store, 1);
  put(*store, 2, 1);
  const std::vector<BlockEvent> stored = events->take();
  ASSERT_EQ(stored.size(), 2);
  EXPECT_EQ(std::tuple(stored[1].space, stored[1].key, stored[1].parent, stored[1].block_size),
            std::tuple(space, Key(2), std::optional(Key(1)), 8));
  for (std::uint64_t key = 0; key < server::max_events + 1; ++key) {
    put(*store, 10 + key);
  }
  EXPECT_EQ(events->take().size(), server::max_events + 1);

  server.reset();
  EXPECT_THAT(kinds(), ElementsAre(Kind::lost));
  EXPECT_THAT(kinds(), ElementsAre());
  start();
  EXPECT_THAT(kinds(), ElementsAre(Kind::lost));
  put(*store, 1);
  store->erase(space, 1);
  EXPECT_THAT(kinds(), ElementsAre(Kind::stored, Kind::evicted));
}

TEST_F(ServerClient, LooksUpAndReleasesWhileManyCallsWaitForRoom) {
  start();
  const auto store = client();
  std::vector<Draft> drafts;
  std::generate_n(std::back_inserter(drafts), slots, [&] { return store->draft(); });
  std::vector<std::future<void>> waiting(server::max_calls + 4);
  for (std::future<void>& call : waiting) {
    call = std::async(std::launch::async, [&] { store->draft(); });
  }
  const std::vector<Key> keys{1};
  for (int i = 0; i < 50; ++i) {
    EXPECT_EQ(store->lookup(space, keys), 0);
  }
  EXPECT_TRUE(store->publish(std::move(drafts.back()), space, 1));
  for (std::future<void>& call : waiting) {
    call.get();
  }
}

TEST_F(ServerClient, GivesBackTheSlotOfACallThatWasInterrupted) {
  start();
  const auto store = client();
  std::vector<Draft> drafts;
  std::generate_n(std::back_inserter(drafts), slots, [&] { return store->draft(); });
  {
    const InterruptScope at_once([] { return true; });
    EXPECT_THROW(store->draft(), Interrupted);
  }
  drafts.clear();
  std::generate_n(std::back_inserter(drafts), slots, [&] { return store->draft(); });
  EXPECT_EQ(held(*store), slots);
}

TEST_F(ServerClient, EndsACallThatWaitsWhenItIsClosed) {
  start();
  const auto store = client();
  std::vector<Draft> drafts;
  std::generate_n(std::back_inserter(drafts), slots, [&] { return store->draft(); });
  {
    const InterruptScope closes([&] {
      std::thread([&] { store->close(); }).join();
      return false;
    });
    EXPECT_THAT([&] { store->draft(); }, testing::ThrowsMessage<Error>(HasSubstr("closed")));
  }
  drafts.clear();
  const auto other = client();
  EXPECT_TRUE(comes_true([&] { return held(*other) == 0; }));
}

TEST_F(ServerClient, LeavesAQuarterOfTheMemoryToTheOthers) {
  start("host(size=64KiB), timeout_ms=20");
  const auto greedy = client();
  const auto other = client();
  std::vector<Draft> drafts;
  std::generate_n(std::back_inserter(drafts), slots * 3 / 4, [&] { return greedy->draft(); });
  EXPECT_THAT([&] { greedy->draft(); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "its other clients"));
  EXPECT_EQ(put(*other, 1), BlockStatus::done);
}

TEST_F(ServerClient, IsRefusedToAForkedChildWhichReleasesNothing) {
  start();
  auto store = client();
  Draft draft = store->draft();
  EXPECT_TRUE(holds_in_child([&] {
    const bool is_refused =
        testing::Value([&] { put(*store, 1); }, fails_with(ErrorCode::not_accessible));
    draft.release();
    store.reset();
    server.reset();
    return is_refused;
  }));
  EXPECT_EQ(held(*store), 1);
}

TEST_F(ServerClient, IsASharedTierAfterTheCallersOwn) {
  start();
  const std::string tiers =
      "tiers(cuda:0(size=32KiB), server(socket=" + path() + "), stall_ms=120000)";
  const auto writer = open_store(tiers, {.block_size = block});
  const auto reader = open_store(tiers, {.block_size = block});
  const std::vector<Key> keys{1, 2, 3, 4};
  for (std::size_t i = 0; i < 3; ++i) {
    put(*writer, keys[i], i != 0 ? std::optional(keys[i - 1]) : std::nullopt);
  }
  writer->flush();
  EXPECT_EQ(reader->lookup(space, keys), 3);
  EXPECT_EQ(contents(reader->lease(space, 2).view()), bytes_of(2));
  writer->erase(space, 3);
  EXPECT_EQ(client()->lookup(space, keys), 2);
  put(*client(), 9);
  writer->clear(space);
  EXPECT_EQ(read(*client(), 9), "");
  put(*client(), 1);
  server.reset();
  EXPECT_FALSE(reader->lease(space, 1));
  EXPECT_NE(reader->stats().back().errors, 0);
}

TEST_F(ServerClient, IsASharedTierAfterALayoutFromC) {
  start();
  std::string memory(4 * block, '\0');
  void* const tensor = memory.data();
  tenure_layout_options options{};
  options.layers = options.parts = options.tensor_count = 1;
  options.part_size = block;
  options.place = "host";
  options.tensors = &tensor;
  options.tensor_size = memory.size();
  tenure_layout* const layout = tenure_layout_open(&options, sizeof options);
  tenure_store* const store = tenure_store_open_on(layout, spec().c_str());
  tenure_layout_close(layout);
  ASSERT_NE(store, nullptr) << tenure_last_error();

  const std::string bytes = bytes_of(1);
  EXPECT_EQ(tenure_store_put(store, tenure_namespace_of("served", nullptr, nullptr, 0), {1, 0},
                             nullptr, bytes.data(), block, "host", nullptr),
            1);
  EXPECT_EQ(tenure_store_close(store), TENURE_OK);
  EXPECT_THAT(memory, HasSubstr(bytes));
  EXPECT_EQ(read(*client(), 1), bytes);
}

TEST_F(ServerClient, KeepsASlotUntilTheWorkOnItsStreamIsDone) {
  NEEDS_STAND_IN();
  start("pinned(size=64KiB)");
  const auto store = client();
  const TestStream stream;
  const Storage on_device = open_source("cuda:0")->allocate(block);
  set_contents(on_device, bytes_of(1), stream);

  Draft draft = store->draft({.stream = stream});
  ASSERT_EQ(draft.view().place().kind, Kind::pinned);
  draft.copy_from(on_device);
  store->publish(std::move(draft), space, 1);
  EXPECT_EQ(read(*client(), 1), bytes_of(1));
  EXPECT_TRUE(store->put(space, 2, on_device, {.stream = stream}));
  EXPECT_EQ(read(*client(), 2), bytes_of(1));
  ASSERT_TRUE(comes_true([&] { return held(*store) == 0; }));

  Lease lease = store->lease(space, 1, {.stream = stream});
  STAND_IN(hold_stream)(stream.raw());
  lease.copy_to(on_device);
  lease.release();
  EXPECT_EQ(held(*store), 1);
  STAND_IN(release_stream)(stream.raw());
  synchronize({Kind::cuda}, stream);
  EXPECT_TRUE(comes_true([&] { return held(*store) == 0; }));
}

}  // namespace
}  // namespace tenure::test
