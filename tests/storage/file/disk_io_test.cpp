// Reading and writing at any offset, length and alignment, with io_uring and without.
#include <fcntl.h>

#include <cstring>
#include <thread>

#include "os/mapping.hpp"
#include "storage/file/folder.hpp"
#include "storage/file/io_fault.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/interrupt.hpp"
#include "support/sanitizers.hpp"
#include "tenure/host.hpp"

namespace tenure::test {
namespace {

class DiskIo : public InFolder, public testing::WithParamInterface<bool> {
 protected:
  Storage temporary(std::size_t size) const {
    return disk_source({.dir = dir, .io_uring = GetParam()})->allocate(size);
  }

  Storage named(std::size_t size) const { return open_disk(path, size, {.io_uring = GetParam()}); }
};

INSTANTIATE_TEST_SUITE_P(Rings, DiskIo, testing::Bool(), testing::PrintToStringParamName());

TEST_P(DiskIo, ALongTransferCanBeInterrupted) {
  const Storage disk = temporary(33 * MiB);
  const Storage memory = host_source()->allocate(disk.size());
  {
    const InterruptScope scope([] { return false; });
    fill(memory, 7);
    copy(disk, memory);
  }
  fill(memory, 0);
  EXPECT_TRUE(is_interrupted([&] {
    for (int round = 0; round < 10'000; ++round) {
      copy(memory, disk);
    }
  }));
  copy(memory, disk);
  EXPECT_EQ(static_cast<const char*>(memory.host_pointer())[disk.size() - 1], 7);
}

void compare_with_model(const Storage& disk, std::string& model) {
  Random random(7);
  const Storage memory = host_source()->allocate(disk.size() + 4096);
  const auto maybe_aligned = [&](std::size_t n) { return random.one_in(2) ? n / 4096 * 4096 : n; };
  for (std::uint64_t step = 0; step < 200; ++step) {
    const std::size_t size = maybe_aligned(random.log_uniform(1, disk.size()));
    const std::size_t last = disk.size() - size;
    const std::size_t offset = random.one_in(5) ? last : maybe_aligned(random.below(last + 1));
    const View buffer = memory.view(maybe_aligned(random.below(4096)), size);
    if (random.one_in(2)) {
      model.replace(offset, size, noise(size, step));
      std::memcpy(buffer.host_pointer(), model.data() + offset, size);
      copy(disk.view(offset, size), buffer);
    } else {
      copy(buffer, disk.view(offset, size));
      ASSERT_EQ(std::memcmp(buffer.host_pointer(), model.data() + offset, size), 0) << step;
    }
  }
  EXPECT_TRUE(read_all(disk) == model);
}

TEST_P(DiskIo, MatchesAModel) {
  for (const std::size_t size : {std::size_t{9000}, 3 * MiB + 77}) {
    std::string model(size, '\0');
    compare_with_model(temporary(size), model);
    model.assign(size, '\0');
    compare_with_model(named(size), model);
    EXPECT_TRUE(contents_of(path) == model);
    std::filesystem::remove(path);
  }
}

TEST_P(DiskIo, MovesMoreThanARingOrABounceBufferHolds) {
  const std::string bytes = noise(35 * MiB + 5, 1);
  const Storage memory = host_source()->allocate(bytes.size());
  const Storage disk = temporary(bytes.size());
  copy(disk, region_of(bytes));
  std::size_t submitted = 0;
  const IoFault count([&](std::string_view call) {
    submitted += call == "ring submit" ? 1 : 0;
    return 0;
  });
  copy(memory, disk);
  EXPECT_EQ(std::memcmp(memory.host_pointer(), bytes.data(), bytes.size()), 0);
  EXPECT_EQ(submitted >= 35, GetParam() && !io_uring_problem());
}

// Through two storages of one file, which must share their locks.
TEST_P(DiskIo, ThreadsWriteNeighbouringBytes) {
  constexpr std::size_t threads = 4;
  constexpr std::size_t cell = 101;
  const std::string bytes = noise(400 * cell, 3);
  const std::array<Storage, 2> disks{named(bytes.size()), named(bytes.size())};
  std::vector<std::jthread> writers;
  writers.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    writers.emplace_back([&, thread] {
      for (std::size_t at = thread * cell; at < bytes.size(); at += threads * cell) {
        copy(disks[thread % 2].view(at, cell), region_of(bytes).subregion(at, cell));
      }
    });
  }
  writers.clear();
  EXPECT_TRUE(read_all(disks[0]) == bytes);
}

TEST_P(DiskIo, ThreadsMoveLargeRangesAtOnce) {
  constexpr std::size_t share = 2 * MiB + 8191;
  const Storage disk = temporary(4 * share);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::size_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (std::size_t round = 0; round < 3; ++round) {
        const std::string bytes = noise(share, 4 * round + thread);
        copy(disk.view(thread * share, share), region_of(bytes));
        EXPECT_TRUE(read_all(disk.view(thread * share, share)) == bytes);
      }
    });
  }
}

TEST_P(DiskIo, AChildForkedDuringWritesHoldsNoStaleLock) {
  if (TENURE_SANITIZED) {
    GTEST_SKIP() << "the sanitizers' own locks do not survive a fork beside threads";
  }
  const Storage disk = named(3 * MiB);
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      fill(disk.view(1, 1), 1);
    }
  });
  for (int round = 0; round < 5; ++round) {
    EXPECT_TRUE(holds_in_child([&] {
      const Storage own = named(3 * MiB);
      fill(own.view(2, 1), 2);
      return read_all(own).back() == '\0';
    }));
  }
}

TEST_P(DiskIo, AFileCutShortIsAnError) {
  const Storage disk = named(3 * MiB);
  std::filesystem::resize_file(path, MiB + 100);
  EXPECT_THAT([&] { read_all(disk); }, fails_with(ErrorCode::io, "cut short"));
}

TEST_P(DiskIo, ReachesOffsetsPast4GiB) {
  const IoFault keeps_it_sparse("fallocate", EOPNOTSUPP);
  const std::optional<Storage> disk =
      disk_source({.dir = dir, .io_uring = GetParam()})->try_allocate(4 * GiB + 4 * MiB);
  if (!disk) {
    GTEST_SKIP() << "the disk is too small";
  }
  fill(disk->view(4 * GiB + 1, 3 * MiB), 'x');
  EXPECT_TRUE(read_all(disk->view(4 * GiB, 3 * MiB + 1)) == '\0' + std::string(3 * MiB, 'x'));
  EXPECT_TRUE(read_all(disk->view(0, 4 * MiB)) == std::string(4 * MiB, '\0'));
}

TEST(BlockingTransfer, SplitsWhatOneCallCannotMove) {
  const File sink(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  const std::optional<Mapping> memory = Mapping::try_reserve(5 * GiB, system_page_size());
  ASSERT_TRUE(memory);
  if (TENURE_SANITIZED) {
    GTEST_SKIP() << "the sanitizers would walk all of those bytes";
  }
  int calls = 0;
  const IoFault count([&](std::string_view) { return ++calls, 0; });
  auto* bytes = reinterpret_cast<std::byte*>(memory->address());
  EXPECT_EQ(run_blocking({sink.descriptor(), true, 0, bytes, 4 * GiB + 1}), 0);
  EXPECT_EQ(calls, 5);
}

}  // namespace
}  // namespace tenure::test
