// The numbered slots of a disk tier: a block in one file, and its entry in the other.
//
// An entry is cleared before its block is touched and written after, so a process that dies leaves
// each slot whole or empty. After a loss of power an entry may describe other bytes, which its
// checksum then shows. Threads may work on different slots.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "tiers/disk_format.hpp"
#include "tiers/tier_file.hpp"
#include "tiers/tier_folder.hpp"

namespace tenure {

class DiskSlots {
 public:
  // Throws `invalid_configuration`, with the files unchanged, unless they are new or have blocks of
  // this size in this format.
  DiskSlots(std::shared_ptr<const TierFolder> folder, std::size_t block_size);

  // What a sound header in the folder says, or 0.
  static std::size_t block_size_in(const TierFolder& folder);

  // Before any block is read or written. Mends a header, and adds to `notes`.
  void prepare(bool io_uring, std::vector<std::string>& notes);

  const DiskGeometry& geometry() const noexcept { return geometry_; }
  const TierFolder& folder() const noexcept { return *folder_; }

  // How many slots each file reaches. The index always reaches as far as the blocks do.
  std::uint64_t entries() const { return DiskGeometry::entries_in(index_.length()); }
  std::uint64_t blocks() const { return geometry_.blocks_in(data_.length()); }

  // Each entry that is not empty, sound or not.
  void scan(const std::function<void(std::uint32_t slot, const DiskEntry&)>& visit) const;

  // Returns what is wrong, or nothing if `bytes` now are those that were stored under `id`.
  std::string read(std::uint32_t slot, const BlockId& id, std::span<std::byte> bytes,
                   LayoutDigest& layout) const;

  // The slot is empty from the first until the second is given what the first returned.
  DiskEntry write_block(const RecoveredBlock& block, std::span<std::byte> bytes);
  void write_entry(std::uint32_t slot, DiskEntry entry) const;

  void clear(std::uint32_t slot) const { write_entry(slot, {}); }
  void erase(std::uint32_t slot) const;  // the same, but it writes only if it has to

  // For slots that are about to be written, and may be emptied. A file system takes direct writes
  // one at a time while it has to find space for them, so this finds it for all of them at once.
  void allocate(std::uint32_t first, std::size_t count) const noexcept;

  // Both steps for a run of neighbouring slots, and `read` for one. False unless all went well.
  bool try_write_run(std::span<BlockIo* const> run,
                     const std::function<RecoveredBlock(const BlockIo&)>& describe);
  bool try_read_run(std::span<BlockIo* const> run) const;

  // Erases the slots, and punches holes where their blocks were.
  void vacate(std::vector<std::uint32_t> slots, const std::function<void()>& on_progress);

  // Removes the slots from `count` on.
  void cut_to(std::uint64_t count) const;

  void sync();
  void sync_index() { index_.sync(); }

  std::uint64_t reads() const noexcept { return index_.reads() + data_.reads(); }
  std::uint64_t writes() const noexcept { return index_.writes() + data_.writes(); }

 private:
  void check_headers();
  bool has_sound_entry() const;
  void prepare_for(LayoutDigest layout);
  void note_occupied(std::uint32_t first, std::size_t count);
  void punch_holes(std::uint32_t first, std::uint32_t end);

  const DiskGeometry geometry_;
  std::shared_ptr<const TierFolder> folder_;
  TierFile index_;
  TierFile data_;
  std::atomic<bool> has_layouts_{false};  // the index's header says so

  // Small blocks share pages, and a page is free only once all of its slots have been vacated.
  std::mutex vacant_mutex_;
  std::vector<bool> vacant_;
};

}  // namespace tenure
