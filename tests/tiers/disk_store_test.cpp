// The disk tier under a whole store, in processes that are killed or run out of room.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "base/undo.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "tenure/host.hpp"
#include "tenure/tiers.hpp"
#include "tiers/disk_folder.hpp"

namespace tenure::test {
namespace {

using testing::HasSubstr;

// What a writer tells the test. Each is the key after the last that it holds for.
struct WriterMarks {
  std::atomic<std::uint64_t> put{0};
  std::atomic<std::uint64_t> flushed{0};
  std::atomic<std::uint64_t> erasing{0};
  std::atomic<std::uint64_t> erased_and_flushed{0};
};

class DiskStore : public DiskFolder {
 protected:
  ~DiskStore() override { ::munmap(marks, sizeof *marks); }

  BlockStore open(std::size_t capacity) const {
    return {{memory_tier(host_source(), 4 * block_size),
             disk_tier({.dir = dir, .size = capacity * block_size})},
            {.block_size = block_size, .stall = std::chrono::hours(1)}};
  }

  void put(BlockStore& store, std::uint64_t key) const {
    store.put(space, key, region_of(noise(block_size, key)));
  }

  // Fails the test if it is given wrong bytes.
  bool has(BlockStore& store, std::uint64_t key) const {
    const Lease lease = store.lease(space, key);
    EXPECT_TRUE(!lease || read_all(lease.view()) == noise(block_size, key)) << key;
    return static_cast<bool>(lease);
  }

  std::size_t count_of(BlockStore& store, std::uint64_t first, std::uint64_t end) const {
    std::size_t count = 0;
    for (std::uint64_t key = first; key < end; ++key) {
      count += has(store, key) ? 1 : 0;
    }
    return count;
  }

  // Starts a writer that never ends, and kills it a little after it has put a few blocks.
  void kill_while(const std::function<void()>& write) {
    const std::uint64_t enough = marks->put + 1 + random.below(8);
    const pid_t child = ::fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      ::alarm(100);
      succeeds(write);
      ::_exit(1);
    }
    int status = 0;
    while (marks->put < enough) {
      ASSERT_EQ(::waitpid(child, &status, WNOHANG), 0) << "the writer ended with " << status;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(400)));
    ::kill(child, SIGKILL);
    ::waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
  }

  // Keeps the latest few blocks, so the tier never has to evict, and still reuses its slots.
  void put_flush_and_erase() {
    BlockStore store = open(64);
    std::uint64_t old = marks->erased_and_flushed;
    for (std::uint64_t key = marks->flushed;; ++key) {
      put(store, key);
      marks->put = std::max(marks->put.load(), key + 1);
      for (; old + 8 < key; ++old) {
        marks->erasing = std::max(marks->erasing.load(), old + 1);
        store.erase(space, old);
      }
      if (key % 3 == 0) {
        store.flush();
        marks->flushed = key + 1;
        marks->erased_and_flushed = old;
      }
    }
  }

  void survive_kills(int rounds) {
    for (int round = 0; round < rounds && !HasFailure(); ++round) {
      SCOPED_TRACE(round);
      kill_while([&] { put_flush_and_erase(); });
      BlockStore store = open(64);
      const std::uint64_t gone = marks->erased_and_flushed;
      EXPECT_EQ(count_of(store, saturating_subtract(gone, 16), gone), 0);
      count_of(store, gone, marks->erasing);
      EXPECT_EQ(count_of(store, marks->erasing, marks->flushed), marks->flushed - marks->erasing);
      count_of(store, marks->flushed, marks->put + 1);
      EXPECT_EQ(store.stats()[1].errors, 0);
      EXPECT_THAT(store.stats()[1].notes, testing::Each(testing::Not(HasSubstr("lost"))));
    }
    EXPECT_GT(marks->flushed, rounds / 2);
  }

  std::size_t block_size = 5000;
  const Namespace space{{.model = "disk"}};
  Random random{1};
  WriterMarks* const marks = new (::mmap(nullptr, sizeof(WriterMarks), PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1, 0)) WriterMarks;
};

TEST_F(DiskStore, FlushedSmallBlocksSurviveEveryKill) {
  survive_kills(120);
}

TEST_F(DiskStore, FlushedDirectBlocksSurviveEveryKill) {
  block_size = 64 * KiB;
  survive_kills(90);
}

TEST_F(DiskStore, AKillDuringEvictionLeavesEachSlotWholeOrEmpty) {
  block_size = 64 * KiB + 1;
  for (int round = 0; round < 30 && !HasFailure(); ++round) {
    kill_while([&] {
      BlockStore store = open(6);
      for (;; ++marks->put) {
        put(store, marks->put);
        if (marks->put % 8 == 0) {
          store.flush();
        }
      }
    });
    ++marks->put;
    BlockStore store = open(6);
    const std::size_t listed = store.stats()[1].blocks;
    EXPECT_EQ(count_of(store, 0, marks->put), listed) << round;
    EXPECT_EQ(store.stats()[1].errors, 0) << round;
  }
}

TEST_F(DiskStore, ADamagedBlockIsAMissEvenInASlotThatHeldAnother) {
  {
    BlockStore store = open(16);
    for (std::uint64_t key = 0; key < 8; ++key) {
      put(store, key);
    }
  }
  flip_bit(data_path, 8 * DiskGeometry(block_size).block_offset(7) + 3);
  {
    BlockStore store = open(16);
    EXPECT_EQ(count_of(store, 0, 7), 7);
    EXPECT_FALSE(has(store, 7));
    EXPECT_EQ(store.stats()[1].errors, 1);
    EXPECT_THAT(store.stats()[1].last_error, HasSubstr("fails its checksum"));
    put(store, 7);
  }
  BlockStore store = open(16);
  EXPECT_EQ(count_of(store, 0, 8), 8);
}

TEST_F(DiskStore, ALimitOnFileSizeFailsOneFlushAndEvictsUntilItIsLifted) {
  const auto limit_files_to = [](rlim_t size) {
    const rlimit limit{size, RLIM_INFINITY};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  };
  EXPECT_TRUE(holds_in_child([&] {
    BlockStore store = open(16);
    limit_files_to(DiskGeometry(block_size).block_offset(5) + 100);
    for (std::uint64_t key = 0; key < 7; ++key) {
      put(store, key);
    }
    const bool refused =
        testing::Value([&] { store.flush(); }, fails_with(ErrorCode::io, "File too large"));
    const bool evicted = store.stats()[1].blocks == 5 && store.holds(space, 6, 1);
    limit_files_to(RLIM_INFINITY);
    store.flush();
    for (std::uint64_t key = 7; key < 10; ++key) {
      put(store, key);
    }
    return refused && evicted && store.stats()[1].errors >= 1;
  }));
  BlockStore store = open(16);
  EXPECT_EQ(count_of(store, 0, 10), 8);
}

}  // namespace
}  // namespace tenure::test
