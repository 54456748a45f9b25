// Access lasts as long as the process, so each test runs in one of its own.
#include "adapters/ipc/peers.hpp"

#include <thread>

#include "adapters/ipc/other_process.hpp"
#include "adapters/ipc/shared_blocks.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

using adapters::enable_peer_access;

void with_devices(int count, const std::function<void()>& test) {
  const OtherProcess process([&](const Channel&) { test(); },
                             {"STAND_IN_DEVICES=" + std::to_string(count)});
}

bool can_write(int device, Address address, std::size_t size) {
  const CurrentDevice current(device);
  const bool written = CU(cuMemsetD8Async)(address, 1, size, nullptr) == 0;
  EXPECT_EQ(CU(cuCtxSynchronize)(), 0);
  EXPECT_EQ(std::string(STAND_IN(take_violations)()).empty(), written);
  return written;
}

bool can_write(int device, const Buffer& buffer) {
  return can_write(device, buffer.address(), buffer.size());
}

TEST(PeerAccess, CoversPresentAndFutureMemoryOfEveryKind) {
  NEEDS_STAND_IN();
  with_devices(3, [] {
    Pool pool(cuda_source());
    Pool plain(cuda_source({.virtual_memory = false}));
    const auto import = [](const Buffer& buffer) {
      return adapters::open_shared_block(
          adapters::share_block(0, buffer.pointer(), buffer.size()).handle, 0);
    };
    const Buffer early(pool, 30 * MiB);
    const Buffer early_plain(plain, 30 * MiB);
    const auto early_import = import(early);
    static_cast<void>(Buffer(pool, 100 * MiB));
    pool.trim();
    EXPECT_FALSE(can_write(1, early));

    enable_peer_access(1, 0);
    enable_peer_access(1, 0);
    const Buffer late(pool, 100 * MiB);
    const Buffer late_plain(plain, 100 * MiB);
    const auto late_import = import(late);
    for (const Buffer* buffer : {&early, &early_plain, &late, &late_plain}) {
      EXPECT_TRUE(can_write(1, *buffer));
      EXPECT_FALSE(can_write(2, *buffer));
    }
    EXPECT_TRUE(can_write(1, reinterpret_cast<Address>(early_import.get()), MiB));
    EXPECT_TRUE(can_write(1, reinterpret_cast<Address>(late_import.get()), MiB));
  });
}

TEST(PeerAccess, ChangesNoMappingThatWasGrantedUpFront) {
  NEEDS_STAND_IN();
  with_devices(2, [] {
    Pool pool(cuda_source({.peers = true}));
    const Buffer buffer(pool, 30 * MiB);
    STAND_IN(reset_counts)();
    enable_peer_access(1, 0);
    EXPECT_EQ(STAND_IN(possible_waits)(), 0U);
    EXPECT_TRUE(can_write(1, Buffer(pool, 100 * MiB)));
  });
}

TEST(PeerAccess, MissesNoMappingThatIsMadeMeanwhile) {
  NEEDS_STAND_IN();
  with_devices(9, [] {
    Pool pool(cuda_source());
    std::vector<Buffer> kept;
    std::jthread granter([] {
      for (int peer = 1; peer < 9; ++peer) {
        enable_peer_access(peer, 0);
      }
    });
    for (int round = 0; round < 50; ++round) {
      kept.emplace_back(pool, 4 * MiB);
      static_cast<void>(Buffer(pool, 40 * MiB));
      pool.trim();
    }
    granter.join();
    for (int peer = 1; peer < 9; ++peer) {
      EXPECT_TRUE(std::ranges::all_of(kept, [&](const Buffer& b) { return can_write(peer, b); }));
    }
  });
}

TEST(PeerAccess, IsGrantedUpFrontOnlyIfEveryCapableDeviceFits) {
  NEEDS_STAND_IN();
  with_devices(10, [] {
    EXPECT_FALSE(adapters::all_are_peers());
    EXPECT_FALSE(adapters::can_grant_all_peers(0));
    EXPECT_EQ(STAND_IN(live)(STAND_IN_ALL_RESOURCES), 0U);
    STAND_IN(set_peer_capable)(5, 0, 0);
    EXPECT_TRUE(adapters::can_grant_all_peers(0));
    EXPECT_THAT([] { enable_peer_access(5, 0); },
                fails_with(ErrorCode::not_accessible, "5 cannot be a peer of device 0"));
  });
}

TEST(PeerAccess, BeyondTheLimitFailsAndLeavesThePoolWorking) {
  NEEDS_STAND_IN();
  with_devices(16, [] {
    Pool pool(cuda_source());
    const Buffer early(pool, MiB);
    for (int peer = 8; peer < 16; ++peer) {
      enable_peer_access(peer, 0);
    }
    EXPECT_THAT([] { enable_peer_access(1, 0); }, fails_with(ErrorCode::driver, "TOO_MANY_PEERS"));
    EXPECT_TRUE(can_write(15, Buffer(pool, 100 * MiB)));
  });
}

}  // namespace
}  // namespace tenure::test
