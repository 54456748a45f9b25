#include <sys/resource.h>

#include <set>

#include "storage/file/io_fault.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "tiers/bare_disk.hpp"

namespace tenure::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

class DiskDamage : public BareDisk {
 protected:
  void save() {
    tier.reset();
    index_ = contents_of(index_path);
    data_ = contents_of(data_path);
  }

  void restore() {
    tier.reset();
    for (const auto& [file, bytes] : {std::tie(index_path, index_), std::tie(data_path, data_)}) {
      std::filesystem::resize_file(file, bytes.size());
      overwrite(file, 0, bytes);
    }
  }

  std::multiset<std::uint64_t> intact_keys() const {
    std::multiset<std::uint64_t> keys;
    for (const auto& [slot, key] : intact()) {
      keys.insert(key);
    }
    return keys;
  }

 private:
  std::string index_;
  std::string data_;
};

TEST_F(DiskDamage, AFlippedBitCostsAtMostItsOwnBlock) {
  block_size = 8;
  open();
  fill(3);
  save();
  for (const std::string& file : {index_path, data_path}) {
    const std::size_t length = std::filesystem::file_size(file);
    for (std::size_t byte = 0; byte < length; byte += byte == 32 ? 480 : 1) {
      SCOPED_TRACE(testing::Message() << file << " at " << byte);
      restore();
      flip_bit(file, 8 * byte + byte % 8);
      open();
      EXPECT_EQ(intact().size(), byte < 512 ? 3 : 2);
      const bool noticed = byte < 32 || (byte >= 512 && file == index_path);
      EXPECT_EQ(tier->notes().size(), noticed ? 1 : 0);
    }
  }
}

TEST_F(DiskDamage, DamageWhileItIsOpenIsNeverAHit) {
  block_size = 64 * KiB;
  open();
  fill(4);
  const DiskGeometry geometry(block_size);
  flip_bit(data_path, 8 * geometry.block_offset(1) - 1);
  flip_bit(index_path, 8 * DiskGeometry::entry_offset(1));
  std::filesystem::resize_file(data_path, geometry.block_offset(3) + 100);
  EXPECT_THAT(load(0, 100).error, HasSubstr("fails its checksum"));
  EXPECT_THAT(load(1, 101).error, HasSubstr("does not hold the block"));
  EXPECT_EQ(load(2, 102).result, IoResult::done);
  EXPECT_THAT(load(3, 103).error, HasSubstr("cut off"));
}

TEST_F(DiskDamage, BytesInTheWrongSlotAreNeverAHit) {
  open();
  fill(2);
  overwrite(data_path, DiskGeometry(block_size).block_offset(1), noise(block_size, 100));
  EXPECT_EQ(load(1, 101).result, IoResult::corrupt);
  const std::string entry = contents_of(index_path).substr(DiskGeometry::entry_offset(0), 72);
  overwrite(index_path, DiskGeometry::entry_offset(1), entry);
  open();
  EXPECT_EQ(listed(), (Slots{{0, 100}}));
}

TEST_F(DiskDamage, TheEntriesVouchForTwoDamagedHeaders) {
  open();
  const Slots slots = fill(3);
  tier.reset();
  flip_bit(index_path, 70);
  flip_bit(data_path, 130);
  block_size = 101;
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::invalid_configuration, "damaged"));
  block_size = 100;
  open();
  EXPECT_EQ(intact(), slots);
}

TEST_F(DiskDamage, ATruncatedFileKeepsWhatIsLeftAndSaysWhatIsNot) {
  open();
  fill(9);
  save();
  for (const std::string& file : {index_path, data_path}) {
    for (std::size_t length = std::filesystem::file_size(file); length >= 37;) {
      length -= length < 74 ? length : 37;
      SCOPED_TRACE(testing::Message() << file << " cut to " << length);
      restore();
      std::filesystem::resize_file(file, length);
      open();
      const std::size_t left = file == index_path ? DiskGeometry::entries_in(length)
                                                  : DiskGeometry(block_size).blocks_in(length);
      EXPECT_EQ(intact().size(), left);
      EXPECT_THAT(tier->notes(), Contains(HasSubstr("lost " + std::to_string(9 - left))));
      store(8, 7);
      open();
      EXPECT_EQ(listed().size(), left + 1);
      EXPECT_EQ(intact(), listed());
      EXPECT_THAT(tier->notes(), testing::IsEmpty());
    }
  }
}

TEST_F(DiskDamage, AFailedWriteLeavesTheOldBlockOrNone) {
  open();
  for (int failing = 0; failing < 3; ++failing) {
    fill(2);
    {
      int calls = 0;
      const IoFault fault([&](std::string_view call) {
        return call == "pwrite" && calls++ >= failing ? ENOSPC : 0;
      });
      EXPECT_THAT(store(1, 7).error, HasSubstr("No space left on device"));
    }
    open();
    EXPECT_EQ(listed().size(), failing == 0 ? 2 : 1);
    EXPECT_EQ(intact(), listed());
  }
}

TEST_F(DiskDamage, TheLimitOnFileSizeIsAnErrorAndNoSignal) {
  block_size = 64 * KiB;
  EXPECT_TRUE(holds_in_child([&] {
    const rlimit limit{3 * block_size + 100, RLIM_INFINITY};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    open();
    fill(2);
    return testing::Value(store(2, 102).error, HasSubstr("File too large"));
  }));
  open();
  EXPECT_EQ(intact().size(), 2);
}

// Every call from the Nth on fails, which is what a crash at that point leaves.
TEST_F(DiskDamage, AnInterruptedShrinkLosesNothingThatFits) {
  open(8);
  store(0, 1);
  store(1, 2);
  store(6, 3);
  store(7, 4);
  save();
  bool interrupted = true;
  for (int failing = 0; interrupted; ++failing) {
    SCOPED_TRACE(failing);
    restore();
    {
      int calls = 0;
      const IoFault fault([&](std::string_view) { return calls++ >= failing ? EIO : 0; });
      try {
        open(3);
        interrupted = false;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("Input/output error"));
      }
    }
    open(3);
    EXPECT_THAT(intact_keys(), testing::ElementsAre(2, 3, 4));
  }
}

// Before each call, the power fails: one file keeps all its writes, and the other only the flushed.
TEST_F(DiskDamage, ALossOfPowerDuringAShrinkLosesNothingThatFits) {
  open(8);
  store(0, 1);
  store(1, 2);
  store(6, 3);
  store(7, 4);
  using Files = std::pair<std::string, std::string>;
  Files flushed{contents_of(index_path), contents_of(data_path)};
  std::set<Files> outcomes;
  {
    const IoFault watch([&](std::string_view call) {
      const Files now{contents_of(index_path), contents_of(data_path)};
      outcomes.insert({{now.first, flushed.second}, {flushed.first, now.second}});
      flushed = call == "fdatasync" ? now : flushed;
      return 0;
    });
    open(3);
  }
  EXPECT_GT(outcomes.size(), 5);
  for (const auto& [index, data] : outcomes) {
    tier.reset();
    std::ofstream(index_path, std::ios::binary) << index;
    std::ofstream(data_path, std::ios::binary) << data;
    open(3);
    EXPECT_THAT(intact_keys(), testing::ElementsAre(2, 3, 4));
  }
}

TEST_F(DiskDamage, EveryNewFolderIsFlushedBeforeAHeaderIsWritten) {
  const std::string deep = dir + "/new/deeper";
  std::string calls;
  const IoFault watch([&](std::string_view call) {
    calls += call == "fsync" ? "f" : call == "pwrite" ? "w" : "";
    return 0;
  });
  open_disk_folder({.dir = deep, .size = KiB}, block_size);
  EXPECT_THAT(calls, testing::MatchesRegex("fff+w.*"));
}

TEST_F(DiskDamage, AFlushThatTheKernelFailedIsNeverPassedOffAsDone) {
  for (int failing = 0; failing < 2; ++failing) {
    open();
    fill(1);
    int calls = 0;
    const IoFault fault(
        [&](std::string_view call) { return call == "fdatasync" && calls++ == failing ? EIO : 0; });
    for (int flushes = 0; flushes < 2; ++flushes) {
      EXPECT_THAT([&] { tier->flush(); }, fails_with(ErrorCode::io, "Input/output error"));
    }
    open();
    EXPECT_NO_THROW(tier->flush());
  }
}

TEST_F(DiskDamage, AnInterruptedFirstOpeningCanBeRepeated) {
  bool interrupted = true;
  for (int failing = 0; interrupted; ++failing) {
    SCOPED_TRACE(failing);
    tier.reset();
    std::filesystem::remove_all(dir);
    {
      int calls = 0;
      const IoFault fault([&](std::string_view) { return calls++ >= failing ? ENOSPC : 0; });
      try {
        open();
        interrupted = false;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("No space left on device"));
      }
    }
    open();
    fill(1);
    EXPECT_EQ(intact().size(), 1);
    EXPECT_THAT(tier->notes(), testing::IsEmpty());
  }
}

}  // namespace
}  // namespace tenure::test
