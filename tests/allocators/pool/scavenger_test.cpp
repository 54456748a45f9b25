// The decay on real pages, with its thread.
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <thread>

#include <gtest/gtest.h>

#include "support/child.hpp"
#include "support/random.hpp"
#include "support/sanitizers.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

Block write_block(Pool& pool, std::size_t size, char value) {
  const Block block = pool.allocate(size);
  std::memset(block.pointer(), value, size);
  return block;
}

std::size_t bytes_in_memory(Block block, std::size_t size) {
  std::vector<unsigned char> pages(size / 4096);
  ::mincore(block.pointer(), size, pages.data());  // fails once they are unmapped
  return 4096 * static_cast<std::size_t>(std::count(pages.begin(), pages.end(), 1));
}

template <typename Condition>
bool comes_true(Condition condition) {
  for (int tries = 0; tries < 6000 && !condition(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return condition();
}

TEST(PoolScavenger, GivesFreePagesBackUnlessThePoolWasToldToKeepThem) {
  constexpr std::size_t size = 16 * MiB;
  Pool kept(host_source(), {.decay = false});
  Pool reserved(host_source(), {.reserve = size});
  Pool frozen(host_source());
  Pool shared(shm_source());
  Pool with_lanes(host_source(), {.lanes = true});
  Pool plain(host_source());
  std::map<Pool*, Block> blocks;
  for (Pool* pool : {&kept, &reserved, &frozen, &shared, &with_lanes, &plain}) {
    blocks[pool] = write_block(*pool, size, 1);
  }
  const Block live = write_block(plain, 100'000, 2);
  frozen.freeze();
  for (const auto& [pool, block] : blocks) {
    pool->free(block);
  }
  for (Pool* pool : {&shared, &with_lanes, &plain}) {
    EXPECT_TRUE(comes_true([&] { return pool->stats().reserved_bytes <= 2 * MiB; }));
    EXPECT_EQ(bytes_in_memory(blocks[pool], size), 0U);
    pool->check();
  }
  for (Pool* pool : {&kept, &reserved, &frozen}) {
    EXPECT_EQ(bytes_in_memory(blocks[pool], size), size);
  }
  const auto* const bytes = static_cast<const char*>(live.pointer());
  EXPECT_EQ(std::count(bytes, bytes + 100'000, 2), 100'000);
}

TEST(PoolScavenger, IsWokenByAFreeAfterItHasGoneToSleep) {
  Pool pool(host_source());
  const Block block = write_block(pool, 16 * MiB, 1);
  ASSERT_TRUE(holds_in_child([] { return true; }));  // which puts it to sleep
  pool.free(block);
  EXPECT_TRUE(comes_true([&] { return bytes_in_memory(block, 16 * MiB) == 0; }));
}

TEST(PoolScavenger, LeavesAForkNoFreePagesAndNoThread) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  std::thread([] {}).join();  // ThreadSanitizer starts one of its own with the first
  const auto before = threads();
  Pool pool(host_source());
  const Block block = write_block(pool, 16 * MiB, 1);
  pool.free(block);
  EXPECT_TRUE(holds_in_child([&] { return bytes_in_memory(block, 16 * MiB) == 0; }));
  EXPECT_TRUE(comes_true([&] { return threads() <= before; }));
}

TEST(PoolScavenger, KeepsContentsBesideThreadsAndPoolsThatComeAndGo) {
  Pool pool(host_source());
  const auto work = [&](std::uint64_t seed) {
    Random random(seed);
    for (int round = 0; round < 30; ++round) {
      Pool brief(host_source());
      Pool& from = random.below(2) == 0 ? pool : brief;
      const std::size_t size = 1 + random.below(12 * MiB);
      const Block block = write_block(from, size, static_cast<char>(seed));
      const auto* const bytes = static_cast<const char*>(block.pointer());
      for (std::size_t at = 0; at < size; at += 4096) {
        ASSERT_EQ(bytes[at], static_cast<char>(seed));
      }
      from.free(block);
    }
  };
  std::thread first(work, 1);
  std::thread second(work, 2);
  for (int round = 0; round < 10 && !TENURE_SANITIZED; ++round) {  // their own locks do not survive
    EXPECT_TRUE(holds_in_child([&] { return pool.free(write_block(pool, 8 * MiB, 3)); }));
  }
  first.join();
  second.join();
  pool.check();
}

TEST(PoolScavenger, LeavesAloneADescriptorThatTheProgramHasReplaced) {
  int taken_over = -1;
  {
    Pool pool(host_source());
    pool.free(write_block(pool, 16 * MiB, 1));
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (std::filesystem::read_symlink(entry).filename() == "statm") {
        taken_over = std::stoi(entry.path().filename());
      }
    }
    ASSERT_EQ(::dup2(STDERR_FILENO, taken_over), taken_over);
    pool.free(write_block(pool, 32 * MiB, 1));
  }
  EXPECT_EQ(::close(taken_over), 0);
}

TEST(HostPool, LeavesTheProcessItsAddressesWhenALimitComesLater) {
  if (TENURE_SANITIZED) {
    GTEST_SKIP() << "a sanitizer needs more addresses than any limit allows";
  }
  EXPECT_TRUE(holds_in_child([] {
    Pool pool(host_source());
    const Buffer first(pool, 100 * MiB);
    const rlimit limit{32 * GiB, 32 * GiB};
    return ::setrlimit(RLIMIT_AS, &limit) == 0 && pool.try_allocate(100 * MiB) &&
           host_source()->try_allocate(100 * MiB);
  }));
}

}  // namespace
}  // namespace tenure::test
