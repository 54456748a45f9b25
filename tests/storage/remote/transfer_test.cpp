#include <fstream>
#include <future>

#include "storage/remote/agents.hpp"

namespace tenure::test {
namespace {

using UcxTransfers = TwoAgents;
INSTANTIATE_TEST_SUITE_P(Over, UcxTransfers, testing::Values("shm", "tcp"), transport_name);

TEST_P(UcxTransfers, MoveExactlyTheirBytesAtEverySize) {
  for (const std::size_t size : {0UL, 1UL, 8 * KiB + 1, 300 * KiB, 9 * MiB + 3}) {
    const Storage far = offered("<" + pattern(size, 1) + ">");
    const Storage near = holding("[" + pattern(size, 2) + "]");
    const Descriptor inner = Descriptor::deserialize(far.view(1, size).descriptor().serialize());
    peer->read(near.view(1, size), inner).wait();
    EXPECT_TRUE(contents(near) == "[" + pattern(size, 1) + "]") << size;
    peer->write(inner, holding(pattern(size, 3))).wait();
    EXPECT_TRUE(contents(far) == "<" + pattern(size, 3) + ">") << size;
  }
}

TEST_P(UcxTransfers, NotifyOnceAfterTheWholeBatch) {
  const Storage far = offered(std::string(3000, '.'));
  const Storage near = holding(pattern(3000, 1));
  std::vector<TransferPair> batch;
  for (std::size_t offset = 0; offset < 3000; offset += 10) {
    batch.push_back({near.view(offset, 10), far.view(offset, 10).descriptor()});
    batch.back().remote.notification = "of the descriptors";
  }
  const std::string longest = pattern(64 * KiB, 0);
  const Transfer transfer = peer->write(batch, {.notification = longest});
  EXPECT_TRUE(owner->next_notification(long_enough) == (Notification{"peer", longest}));
  EXPECT_EQ(contents(far), contents(near));
  transfer.wait();
  EXPECT_TRUE(transfer.done());
  EXPECT_EQ(testing::PrintToString(transfer), "finished transfer");

  peer->read(batch).wait();
  EXPECT_EQ(owner->next_notification(), (Notification{"peer", "of the descriptors"}));
  EXPECT_EQ(owner->next_notification(), std::nullopt);
}

TEST_P(UcxTransfers, RefuseWhatIsWrongOnThisSideAtOnce) {
  const Storage far = offered("1234");
  const Storage near = holding("abcd");
  const TransferPair good{near, far.descriptor()};
  const auto refused = [&](const TransferPair& bad, ErrorCode code, const char* words) {
    TransferPair first = good;
    first.remote.notification = "first";
    EXPECT_THAT([&] { peer->read(std::array{first, bad}).wait(); }, fails_with(code, words));
  };
  refused({near.view(0, 3), good.remote}, ErrorCode::invalid_argument, "descriptor of 4 bytes");
  refused({near, {.agent = "other", .size = 4}}, ErrorCode::invalid_argument, "of one agent");
  refused({near, {.agent = "owner", .address = unlimited, .size = 4}}, ErrorCode::out_of_bounds,
          "wraps");
  refused({near, {.agent = "owner", .size = 4, .notification = "second"}},
          ErrorCode::invalid_argument, "have several");
  refused({peer->open(good.remote), good.remote}, ErrorCode::invalid_argument, "one local side");
  refused({map_file({.path = "/proc/self/exe", .size = 4}), good.remote}, ErrorCode::read_only, "");
  EXPECT_THAT([&] { peer->read(near, {.agent = "nobody", .size = 4}).wait(); },
              fails_with(ErrorCode::not_found, "add_peer"));
  EXPECT_EQ(contents(near), "abcd");
  EXPECT_TRUE(peer->read({}).done());
}

TEST_P(UcxTransfers, StageTheKindsThatUcxMustNotTouch) {
  const std::size_t size = GetParam() == "shm" ? 4 * MiB + 5 : 5000;
  for (const char* kind : {"cuda:0", "unified:0", "pinned", "shm", "disk(dir=/var/tmp)"}) {
    const Storage far = open_source(kind)->allocate(size + 7);
    const Storage near = open_source(kind)->allocate(size);
    const TestStream stream(near.place());
    far.register_with(*owner);
    fill(near, 'x', stream);
    peer->write(far.view(7, size).descriptor(), near, {.stream = stream}).wait();
    EXPECT_TRUE(contents(far.view(7, size)) == std::string(size, 'x')) << kind;
    set_contents(far.view(7, size), pattern(size, 4));
    peer->read(near, far.view(7, size).descriptor()).wait();
    EXPECT_TRUE(contents(near, stream) == pattern(size, 4)) << kind;
  }
  EXPECT_THAT([&] { null_source()->allocate(1).register_with(*owner); },
              fails_with(ErrorCode::not_accessible, "no such bytes"));
}

TEST_P(UcxTransfers, MapShmStoragesOnOneMachineUntilTheyAreDeregistered) {
  const auto borrowed_mappings = [] {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);) {
      count += testing::Value(line, testing::ContainsRegex(" r--s .*memfd:tenure")) ? 1 : 0;
    }
    return count;
  };
  const std::size_t size = 4 * MiB + 20 * KiB;
  const Storage far = shm_source()->allocate(size + 5001);
  const Storage near = view_source(shm_source()->allocate(size))->allocate(size);
  const View inner = far.view(5001, size);
  far.register_with(*owner);
  near.register_with(*peer);
  set_contents(inner, pattern(size, 1));
  peer->read(near, inner.descriptor()).wait();
  EXPECT_TRUE(contents(near) == pattern(size, 1));
  set_contents(near, pattern(size, 2));
  peer->write(inner.descriptor(), near).wait();
  EXPECT_TRUE(contents(far) == std::string(5001, 0) + pattern(size, 2));
  EXPECT_EQ(borrowed_mappings(), GetParam() == "shm" ? 2 : 0);

  far.remove_registration("owner");
  near.remove_registration("peer");
  const Storage other = offered("x");
  for (int round = 0; round < 2; ++round) {  // these go through the same queues
    EXPECT_EQ(contents(peer->open(other.descriptor())), "x");
  }
  EXPECT_EQ(borrowed_mappings(), 0);
}

TEST_P(UcxTransfers, AreBehindCopyAndFillForTheRemoteKind) {
  const Storage far = offered("0123456789");
  const Storage remote = peer->open(far.view(2, 6).descriptor());
  EXPECT_EQ(remote.place(), Place{Kind::remote});
  EXPECT_THAT([&] { remote.host_pointer(); }, fails_with(ErrorCode::not_accessible));
  EXPECT_THAT([&] { remote.register_with(*peer); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([&] { copy(remote, remote); }, fails_with(ErrorCode::invalid_argument, "local"));

  const Storage device = cuda_source()->allocate(2);
  copy(device, remote.view(4, 2));
  copy(remote.view(0, 2), device);
  fill(remote.view(2, 1), '-');
  EXPECT_EQ(contents(far), "0167-56789");

  peer.reset();
  EXPECT_THAT([&] { fill(remote, 0); }, fails_with(ErrorCode::transport, "closed"));
}

TEST_P(UcxTransfers, RunBothWaysFromManyThreadsAndKeepTheirSourcesAlive) {
  owner->add_peer(peer->metadata());
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.push_back(std::async(std::launch::async, [this, seed] {
      const Arena arena(host_source(), MiB);
      arena.storage().register_with(seed % 2 == 0 ? *owner : *peer);
      for (int round = 1; round <= 10; ++round) {
        const std::string bytes = pattern(round * 9001, seed);
        const ArenaBuffer far = arena.allocate(bytes.size());
        const Transfer transfer =
            (seed % 2 == 0 ? peer : owner)->write(far.descriptor(), holding(bytes));
        transfer.wait();
        EXPECT_TRUE(contents(far) == bytes);
      }
    }));
  }
}

}  // namespace
}  // namespace tenure::test
