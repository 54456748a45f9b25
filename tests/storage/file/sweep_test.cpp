// Fails each call in turn. The outcome is success with the right bytes or an exception; nothing
// leaks either way, and the same step then works on the same objects.
#include <cstring>
#include <set>

#include "storage/file/folder.hpp"
#include "storage/file/io_fault.hpp"
#include "support/errors.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

class IoSweep : public InFolder {
 protected:
  template <typename Action>
  void step(Action action) {
    const std::ptrdiff_t files = entries_in(dir);
    try {
      action();
      return;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(dir));
    } catch (const OutOfMemory& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(dir));
    }
    ++failures;
    EXPECT_EQ(entries_in(dir), files);
    action();
  }

  void write_and_read(const Storage& disk) {
    const View part = disk.view(1, disk.size() - 1);
    const std::string bytes = noise(part.size(), disk.size());
    step([&] { copy(part, region_of(bytes)); });
    step([&] { EXPECT_TRUE(read_all(disk) == '\0' + bytes); });
  }

  void use_everything(std::size_t size) {
    std::shared_ptr<Source> source;
    Storage storage;
    step([&] { source = disk_source({dir}); });
    step([&] { storage = source->allocate(size); });
    write_and_read(storage);
    step([&] { storage = open_disk(path, 9000); });
    write_and_read(storage);
    step([&] { storage = open_disk(path, 9000); });
    step([&] { EXPECT_EQ(read_all(map_file({path})), read_all(storage)); });
    EXPECT_EQ(source->meter().used(), 0U);
  }

  // On a bare file system, the fall-backs are swept.
  void sweep(int error, bool bare) {
    for (std::size_t target = 0;; ++target) {
      SCOPED_TRACE(testing::Message() << "call " << target << ", error " << error);
      std::size_t calls = 0;
      {
        const IoFault fault([&](std::string_view call) {
          if (bare && (call == "tmpfile" || call == "fallocate" || call == "fcntl")) {
            return call == "fcntl" ? EINVAL : EOPNOTSUPP;
          }
          if (calls++ != target) {
            return 0;
          }
          failed.emplace(call);
          return error;
        });
        use_everything(bare ? 9000 : MiB + 200 * KiB);
      }
      EXPECT_TRUE(std::filesystem::remove(path));
      EXPECT_EQ(entries_in(dir), 0);
      expect_nothing_open();
      if (calls <= target || HasFailure()) {
        return;
      }
    }
  }

  std::set<std::string> failed;
  int failures = 0;
};

TEST_F(IoSweep, EachCallFailsInTurn) {
  sweep(EIO, false);
  sweep(EIO, true);
  EXPECT_GT(failures, 20);
  EXPECT_THAT(failed, testing::IsSupersetOf({"openat", "tmpfile", "fstat", "fstatvfs", "fallocate",
                                             "ftruncate", "unlinkat", "mmap", "pread", "pwrite"}));
  if (!io_uring_problem()) {
    EXPECT_THAT(failed,
                testing::IsSupersetOf({"ring open", "ring submit", "ring wait", "ring result"}));
  }
}

TEST_F(IoSweep, EachCallFindsNoSpaceInTurn) {
  sweep(ENOSPC, false);
  sweep(ENOSPC, true);
  EXPECT_GT(failures, 20);
}

TEST_F(IoSweep, ShortTransfersAreFinished) {
  sweep(IoFault::cut_short, false);
  sweep(IoFault::cut_short, true);
  EXPECT_EQ(failures, 0);
}

TEST_F(IoSweep, InterruptedCallsAreRepeated) {
  const std::set<std::string_view> slow{"openat", "tmpfile", "fallocate",
                                        "pread",  "pwrite",  "ring wait"};
  bool interrupt = false;
  const IoFault fault([&](std::string_view call) {
    interrupt = slow.contains(call) && !interrupt;
    return interrupt ? EINTR : 0;
  });
  use_everything(3 * MiB);
  EXPECT_EQ(failures, 0);
}

TEST_F(IoSweep, ARingThatStopsWorkingCostsOnlySpeed) {
  for (const char* call : {"ring submit", "ring wait", "ring result"}) {
    const IoFault fault(call, EPERM);
    write_and_read(disk_source({dir})->allocate(3 * MiB));
  }
  EXPECT_EQ(failures, 0);
}

TEST_F(IoSweep, AWriteThatFailsInTheRingAndAgainIsReported) {
  const Storage disk = disk_source({dir})->allocate(4 * MiB);
  const IoFault fault(
      [](std::string_view call) { return call == "ring result" || call == "pwrite" ? EIO : 0; });
  EXPECT_THAT([&] { fill(disk, 1); }, fails_with(ErrorCode::io, "cannot write"));
}

TEST_F(IoSweep, EachHeapAllocationFailsInTurn) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer owns operator new; the release build runs this";
  }
  for (std::size_t calls = 0, done = 0; done == 0; ++calls) {
    bool created = false;
    try {
      const HeapFault fault(calls);
      fill(disk_source({dir})->allocate(5000).view(1, 4500), 1);
      const Storage named = open_disk(path, 5000);
      created = true;
      copy(named, map_file({path}));
      done = HeapFault::fired() ? 0 : 1;
    } catch (const std::bad_alloc&) {
      ++failures;
    }
    EXPECT_EQ(std::filesystem::remove(path), created);
    expect_nothing_open();
  }
  EXPECT_GT(failures, 10);
}

}  // namespace
}  // namespace tenure::test
