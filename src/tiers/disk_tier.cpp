#include "tiers/disk_tier.hpp"

#include <algorithm>
#include <limits>

#include "storage/file/disk_setup.hpp"
#include "tiers/checksum.hpp"
#include "tiers/disk_recovery.hpp"
#include "tiers/opener.hpp"

namespace tenure {
namespace {

class DiskTier final : public OuterTier {
 public:
  DiskTier(const DiskTierOptions& options, std::size_t block_size)
      : capacity_(options.size / block_size),
        slots_(options.dir, block_size, options.io_uring, notes_),
        next_sequence_(recover(slots_, capacity_, notes_)) {
    const std::size_t to_come = (capacity_ - slots_.blocks()) * slots_.geometry().stride();
    if (const std::size_t free = space_around(slots_.folder().file()).free; to_come > free) {
      notes_.push_back("it may grow by " + format_size(to_come) + ", and its file system has " +
                       format_size(free) + " free; writes will fail once that is full");
    }
  }

  // Several readers keep the disk busy while one checks a checksum. The store learns of a block
  // only when its batch ends, so batches are short.
  Traits traits() const override {
    return {.name = "disk",
            .capacity = capacity_,
            .batch = std::clamp<std::size_t>(MiB / slots_.geometry().block_size(), 1, 64),
            .readers = 8};
  }

  void store(std::span<BlockIo> batch) override {
    for_each(batch, [&](BlockIo& io) {
      const KeptBlock block{io.id, io.parent, io.slot, next_sequence_++};
      slots_.write_entry(io.slot, slots_.write_block(block, io.bytes));
      return IoResult::done;
    });
  }

  void load(std::span<BlockIo> batch) override {
    for_each(batch, [&](BlockIo& io) {
      io.error = slots_.read(io.slot, io.id, io.bytes);
      return io.error.empty() ? IoResult::done : IoResult::corrupt;
    });
  }

  void erase(std::span<BlockIo> batch) override {
    const std::uint64_t entries = slots_.entries();
    for_each(batch, [&](BlockIo& io) {
      if (io.slot < entries) {  // else it was never written, and a full disk would refuse
        slots_.clear(io.slot);
      }
      return IoResult::done;
    });
  }

  void flush() override { slots_.sync(); }

  void list(const std::function<void(const KeptBlock&)>& visit) override {
    slots_.scan([&](std::uint32_t slot, const DiskEntry& entry) { visit(entry.block(slot)); });
  }

  std::vector<std::string> notes() const override { return notes_; }

 private:
  template <typename Action>
  static void for_each(std::span<BlockIo> batch, Action action) {
    for (BlockIo& io : batch) {
      try {
        io.result = action(io);
      } catch (const Error& error) {
        io.result = IoResult::failed;
        io.error = error.what();
      }
    }
  }

  const std::size_t capacity_;
  std::vector<std::string> notes_;
  DiskSlots slots_;
  std::uint64_t next_sequence_;
};

}  // namespace

std::shared_ptr<OuterTier> open_disk_folder(const DiskTierOptions& options,
                                            std::size_t block_size) {
  constexpr std::size_t most_blocks = std::numeric_limits<std::uint32_t>::max() - 1;
  constexpr std::size_t largest = std::size_t{1} << 61;  // with padding, offsets stay positive
  require_checksums();
  const std::string subject = "a disk tier of " + format_size(options.size);
  if (block_size == 0 || options.size < block_size) {
    throw Error(ErrorCode::invalid_configuration,
                subject + " has no room for a block of " + format_size(block_size));
  }
  if (options.size > largest || options.size / block_size > most_blocks) {
    throw Error(ErrorCode::invalid_configuration, subject + " is too large: the most is " +
                                                      std::to_string(most_blocks) +
                                                      " blocks, and " + format_size(largest));
  }
  return std::make_shared<DiskTier>(options, block_size);
}

Tier disk_tier(const DiskTierOptions& options) {
  return make_tier({.outer = [options](std::size_t block_size) {
    return open_disk_folder(options, block_size);
  }});
}

}  // namespace tenure
