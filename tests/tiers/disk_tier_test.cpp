#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "os/file.hpp"
#include "storage/file/io_fault.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "tenure/host.hpp"
#include "tiers/bare_disk.hpp"

namespace tenure::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class DiskTier : public BareDisk {
 protected:
  void expect_refusal(const std::string& words) {
    tier.reset();
    const std::string before = contents_of(index_path) + contents_of(data_path);
    EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::invalid_configuration, words));
    EXPECT_EQ(contents_of(index_path) + contents_of(data_path), before);
  }
};

TEST_F(DiskTier, ReopensWithItsBlocksWhateverTheirSize) {
  for (const std::size_t size :
       {std::size_t{1}, std::size_t{4097}, 64 * KiB - 1, 64 * KiB, 64 * KiB + 1, 2 * MiB + 512}) {
    SCOPED_TRACE(size);
    block_size = size;
    open(3);
    EXPECT_EQ(tier->traits().capacity, 3);
    fill(3);
    store(1, 7);
    BlockIo last{.id = id_of(102), .slot = 2};
    tier->erase({&last, 1});
    EXPECT_EQ(last.result, IoResult::done);
    open(3);
    EXPECT_EQ(listed(), (Slots{{0, 100}, {1, 7}}));
    EXPECT_EQ(intact(), listed());
    EXPECT_THAT(tier->notes(), Not(Contains(HasSubstr("lost"))));
    tier.reset();
    std::filesystem::remove_all(dir);
  }
}

TEST_F(DiskTier, MovesRunsOfPaddedBlocksAndOfOnesLargerThanABounceBuffer) {
  constexpr std::uint32_t count = 33;
  for (const std::size_t size : {64 * KiB + 1, 2 * MiB + 1}) {
    SCOPED_TRACE(size);
    block_size = size;
    open(count);
    std::vector<std::string> bytes(size < MiB ? count : 2);
    std::vector<BlockIo> batch;
    for (std::uint32_t slot = 0; slot < bytes.size(); ++slot) {
      bytes[slot] = noise(size, slot);
      batch.push_back({id_of(slot), {}, slot, std::as_writable_bytes(std::span(bytes[slot]))});
    }
    tier->store(batch);
    open(count);
    EXPECT_THAT(tier->notes(), Not(Contains(HasSubstr("lost"))));
    EXPECT_EQ(intact().size(), batch.size());

    const DiskGeometry geometry(size);
    const std::string file = contents_of(data_path);
    const std::uint64_t progress = tier->progress(Activity::loading);
    std::ranges::for_each(bytes, [](std::string& one) { std::ranges::fill(one, '?'); });
    tier->load(batch);
    EXPECT_LT(tier->progress(Activity::loading) - progress, 8) << "reads";
    for (std::uint32_t slot = 0; slot < bytes.size(); ++slot) {
      EXPECT_EQ(batch[slot].result, IoResult::done);
      EXPECT_TRUE(bytes[slot] == noise(size, slot)) << slot;
      const std::string padded = bytes[slot] + std::string(geometry.stride() - size, '\0');
      EXPECT_EQ(file.compare(geometry.block_offset(slot), padded.size(), padded), 0) << slot;
    }
    tier.reset();
    std::filesystem::remove_all(dir);
  }
}

TEST_F(DiskTier, ReadsAndWritesTheSampleOfVersionOne) {
  const std::string sample = TENURE_SOURCE_DIR "/tests/tiers/samples/disk-version-1";
  std::filesystem::copy(sample, dir);
  block_size = 16;
  open();
  std::vector<RecoveredBlock> kept;
  std::string text;
  tier->list([&](const RecoveredBlock& block) {
    std::string bytes(block_size, '?');
    BlockIo io{block.id, block.parent, block.slot, std::as_writable_bytes(std::span(bytes))};
    tier->load({&io, 1});
    EXPECT_EQ(io.result, IoResult::done);
    if (block.slot == 7) {
      tier->store({&io, 1});
    }
    text += bytes;
    kept.push_back(block);
  });
  EXPECT_EQ(text, "the first block.one that followsin sector three.");
  ASSERT_EQ(kept.size(), 3);
  EXPECT_EQ(kept[0].parent, std::nullopt);
  EXPECT_EQ(kept[1].id, (BlockId{{11, 12}, {2, 9}}));
  EXPECT_EQ(kept[2].parent, Key(2, 9));
  EXPECT_EQ(kept[2].sequence, 5);
  tier->list([&](const RecoveredBlock& block) { kept.back() = block; });
  EXPECT_EQ(kept[2].sequence, 6);
  EXPECT_EQ(contents_of(data_path), contents_of(sample + "/" + disk_data_name));
}

TEST_F(DiskTier, GivesNoBlockUnderAnotherKeyOrNamespace) {
  open();
  fill(1);
  EXPECT_EQ(load(0, 101).result, IoResult::corrupt);
  EXPECT_EQ(load(1, 100).result, IoResult::corrupt);
  std::vector<std::byte> bytes(block_size);
  BlockIo io{.id = {{11, 13}, 100}, .bytes = bytes};
  tier->load({&io, 1});
  EXPECT_EQ(io.result, IoResult::corrupt);
}

TEST_F(DiskTier, UsesDirectIoForLargeBlocksOrSaysWhyNot) {
  block_size = 64 * KiB;
  open();
  bool direct = false;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (std::error_code ignored; std::filesystem::equivalent(link, data_path, ignored)) {
      direct = (::fcntl(std::stoi(link.path().filename()), F_GETFL) & O_DIRECT) != 0;
    }
  }
  EXPECT_EQ(direct, tier->notes().empty());
  const Storage aligned = host_source()->allocate(block_size);
  const std::span bytes(static_cast<std::byte*>(aligned.host_pointer()), block_size);
  fill(1);
  BlockIo io{.id = id_of(100), .bytes = bytes};
  tier->load({&io, 1});
  EXPECT_TRUE(read_all(aligned) == noise(block_size, 100));

  const IoFault fault("fcntl", EINVAL);
  open();
  EXPECT_THAT(tier->notes(), Contains(HasSubstr("page cache")));
  EXPECT_EQ(intact().size(), 1);
}

TEST_F(DiskTier, RefusesASecondOpener) {
  open();
  const Slots slots = fill(2);
  const auto again = [&] { open_disk_folder({.dir = dir + "/.", .size = MiB}, block_size); };
  const auto refused = fails_with(ErrorCode::invalid_configuration, "in use");
  EXPECT_THAT(again, refused);
  EXPECT_TRUE(holds_in_child([&] { return testing::Value(again, refused); }));
  EXPECT_EQ(intact(), slots);
}

TEST_F(DiskTier, IsNotHeldByAForkedChildOfItsLastOpener) {
  open();
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::pause();
    ::_exit(0);
  }
  EXPECT_NO_THROW(open());
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_F(DiskTier, IsNotHeldByTheChildOfAnOpenerThatDied) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const File ours(ends[0]);
  const File theirs(ends[1]);
  char byte = 0;
  ASSERT_TRUE(holds_in_child([&] {
    open();
    if (::fork() == 0) {  // it lives until the test ends
      ::close(ends[0]);
      ::_exit(::write(ends[1], &byte, 1) == 1 && ::read(ends[1], &byte, 1) == 0 ? 0 : 1);
    }
    return ::read(ends[0], &byte, 1) == 1;
  }));
  EXPECT_NO_THROW(open());
}

// The file system of most containers.
TEST_F(DiskTier, RefusesASecondOpenerOnOverlayfs) {
  const auto enter_overlay = [&] {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) != 0 ||
        ::mount("tmpfs", dir.c_str(), "tmpfs", 0, nullptr) != 0 || ::chdir(dir.c_str()) != 0) {
      return false;
    }
    for (const char* name : {"lower", "upper", "work", "merged"}) {
      std::filesystem::create_directory(name);
    }
    dir += "/merged";
    const char* layers = "lowerdir=lower,upperdir=upper,workdir=work";
    return ::mount("overlay", "merged", "overlay", 0, layers) == 0;
  };
  if (!holds_in_child(enter_overlay)) {
    GTEST_SKIP() << "this process may not mount an overlay";
  }
  EXPECT_TRUE(holds_in_child([&] {
    enter_overlay();
    open();
    return testing::Value([&] { open_disk_folder({.dir = dir, .size = MiB}, block_size); },
                          fails_with(ErrorCode::invalid_configuration, "in use"));
  }));
}

TEST_F(DiskTier, RefusesAnotherBlockSize) {
  open();
  fill(2);
  block_size = 200;
  expect_refusal("block size of 100 bytes, not 200");
}

TEST_F(DiskTier, RefusesANewerVersion) {
  open();
  fill(2);
  const DiskHeader newer = DiskHeader::of(block_size, 3);
  overwrite(index_path, 0, {reinterpret_cast<const char*>(&newer), sizeof newer});
  expect_refusal("format version 3");
}

TEST_F(DiskTier, RefusesAFolderThatHoldsSomethingElse) {
  write_file("a thesis");
  expect_refusal("holds something else, such as 'bytes'");
  EXPECT_EQ(entries_in(dir), 1);
  std::filesystem::rename(path, data_path);
  expect_refusal("hold something else");
  EXPECT_THAT([&] { open_disk_folder({.dir = data_path, .size = MiB}, KiB); },
              fails_with(ErrorCode::invalid_configuration, "Not a directory"));
}

TEST_F(DiskTier, MakesItsFolderAndTakesSpaceAsBlocksCome) {
  const std::string nested = dir + "/a/b";
  tier = open_disk_folder({.dir = nested, .size = 1024 * TiB}, MiB);
  tier->start(any_layout);
  EXPECT_EQ(tier->traits().capacity, GiB);
  EXPECT_THAT(tier->notes(), Contains(HasSubstr("will evict once that is full")));
  EXPECT_LT(std::filesystem::file_size(nested + "/" + disk_data_name), KiB);
}

TEST_F(DiskTier, RefusesASizeThatItCannotHave) {
  const auto opening = [&](std::size_t size, std::size_t block) {
    return [=, this] { open_disk_folder({.dir = dir, .size = size}, block); };
  };
  EXPECT_THAT(opening(KiB, MiB), fails_with(ErrorCode::invalid_configuration, "no room"));
  EXPECT_THAT(opening(TiB, 1), fails_with(ErrorCode::invalid_configuration, "too large"));
  EXPECT_THAT(opening(unlimited, TiB), fails_with(ErrorCode::invalid_configuration, "too large"));
  EXPECT_EQ(entries_in(dir), 0);
}

TEST_F(DiskTier, KeepsAllThatFitsAnotherSize) {
  open(16);
  for (const std::uint32_t slot : {1, 9, 15}) {
    store(slot, slot);
  }
  open(64);
  store(63, 63);
  open(4);
  EXPECT_EQ(intact(), (Slots{{0, 63}, {1, 1}, {2, 15}, {3, 9}}));
  EXPECT_THAT(tier->notes(), testing::IsEmpty());
  EXPECT_EQ(std::filesystem::file_size(data_path), DiskGeometry(block_size).block_offset(4));
}

TEST_F(DiskTier, KeepsTheNewestSequencesOfTooManyAndSaysSo) {
  open(8);
  store(7, 1);
  store(0, 20, 1);
  store(1, 21, 20);
  store(2, 30, 1);
  store(3, 31, 30);
  store(4, 40, 1);
  store(5, 41, 40);
  open(4);
  EXPECT_EQ(intact(), (Slots{{0, 1}, {1, 40}, {2, 30}, {3, 41}}));
  EXPECT_THAT(tier->notes(), Contains(HasSubstr("lost 3 blocks, since the folder held 7")));
}

}  // namespace
}  // namespace tenure::test
