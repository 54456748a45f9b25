#include "storage/remote/agents.hpp"

namespace tenure::test {
namespace {

class UcxDescriptors : public TwoAgents {
 protected:
  // Neither a read nor a write moves a byte or notifies, and the connection goes on working.
  void expect_refused(const Descriptor& bad, const View& far, ErrorCode code, const char* words) {
    const std::string before = contents(far);
    const Storage near = holding(std::string(bad.size, 'n'));
    EXPECT_THAT([&] { peer->read(near, bad).wait(); }, fails_with(code, words));
    EXPECT_THAT([&] { peer->write(bad, near, {.notification = "no"}).wait(); },
                fails_with(code, "cannot write to 'owner'"));
    EXPECT_TRUE(contents(near) == std::string(bad.size, 'n'));
    EXPECT_TRUE(contents(peer->open(far.descriptor())) == before);
    EXPECT_EQ(owner->next_notification(), std::nullopt);
  }
};

INSTANTIATE_TEST_SUITE_P(Over, UcxDescriptors, testing::Values("shm", "tcp"), transport_name);

TEST_P(UcxDescriptors, WithAWrongKeyReachNothing) {
  const Storage far = offered("secret");
  const Storage other = offered("public");
  Descriptor bad = far.descriptor();
  for (const std::uint64_t wrong : {0UL, ~bad.generation}) {
    bad.generation = wrong;
    expect_refused(bad, far, ErrorCode::not_registered, "not one of its own");
  }
  bad.generation = other.descriptor().generation;
  expect_refused(bad, far, ErrorCode::out_of_bounds, "lie outside");
}

TEST_P(UcxDescriptors, PastTheEndMoveNotEvenTheirFirstChunk) {
  const Storage far = offered(pattern(4 * MiB, 1));
  Descriptor bad = far.descriptor();
  ++bad.size;
  expect_refused(bad, far, ErrorCode::out_of_bounds, "4194305 bytes at");
  bad.size = 1;
  --bad.address;
  expect_refused(bad, far, ErrorCode::out_of_bounds, "lie outside");
}

TEST_P(UcxDescriptors, GoStaleWhenTheSameMemoryIsRegisteredAgain) {
  const Storage far = offered("before");
  const Descriptor stale = far.descriptor();
  const Storage part = view_source(far)->allocate(3);
  const Descriptor stale_part = part.descriptor();
  far.remove_registration("owner");
  far.register_with(*owner);
  expect_refused(stale, far, ErrorCode::not_registered, "stale");
  expect_refused(stale_part, part, ErrorCode::not_registered, "stale");
}

TEST_P(UcxDescriptors, OfAnArenaBufferEndWithItAndCoverNoNeighbour) {
  const Arena arena(host_source(), 8 * KiB);
  arena.storage().register_with(*owner);
  ArenaBuffer first = arena.allocate(4 * KiB);
  const ArenaBuffer second = arena.allocate(4 * KiB);
  const Descriptor stale = first.descriptor();
  EXPECT_EQ(first.view().descriptor(), stale);
  Descriptor wide = stale;
  ++wide.size;
  expect_refused(wide, second, ErrorCode::out_of_bounds, "lie outside the 4096 bytes");

  first.reset();
  const ArenaBuffer reuse = arena.allocate(4 * KiB);
  ASSERT_EQ(reuse.address(), stale.address);
  expect_refused(stale, reuse, ErrorCode::not_registered, "stale");
}

TEST_P(UcxDescriptors, OfAMappedFileAreOnlyRead) {
  const Storage file = map_file({.path = "/proc/self/exe", .size = 4});
  file.register_with(*owner);
  const Storage remote = peer->open(file.descriptor());
  EXPECT_EQ(contents(remote), "\177ELF");
  EXPECT_THAT([&] { fill(remote, 0); }, fails_with(ErrorCode::read_only));
}

TEST_P(UcxDescriptors, RevokedDuringWritesLetNoLaterByteLand) {
  const Storage near = holding(std::string(MiB, 'w'));
  const Storage far = host_source()->allocate(MiB);
  for (int round = 0; round < 4; ++round) {
    far.register_with(*owner);
    std::vector<Transfer> transfers(12);
    for (Transfer& transfer : transfers) {
      transfer = peer->write(far.descriptor(), near);
    }
    transfers[round].wait();
    far.remove_registration("owner");
    fill(far, 'r');
    transfers.clear();
    EXPECT_TRUE(contents(far) == std::string(MiB, 'r'));
  }
}

TEST_P(UcxDescriptors, OfAnAgentThatWasReplacedMeanNothingToItsReplacement) {
  const Storage far = offered("memory");
  const Descriptor stale = far.descriptor();
  EXPECT_EQ(contents(peer->open(stale)), "memory");
  owner.emplace("owner", options());
  far.remove_registration("owner");
  far.register_with(*owner);
  peer->add_peer(owner->metadata());
  expect_refused(stale, far, ErrorCode::not_registered, "stale");
}

}  // namespace
}  // namespace tenure::test
