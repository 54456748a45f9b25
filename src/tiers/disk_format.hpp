// The bytes of a disk tier's two files, which docs/disk-tier.md describes. Nothing here does I/O.
//
// Each structure is stored as it lies in memory, and ends in a checksum of its other bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "base/arithmetic.hpp"
#include "tenure/size.hpp"
#include "tiers/tier_backend.hpp"

namespace tenure {

inline constexpr const char* disk_index_name = "index.tenure";
inline constexpr const char* disk_data_name = "blocks.tenure";
inline constexpr const char* disk_subfolder_prefix = "blocks-";  // the block size follows

// Both files start with it, so that one can mend the other. Every version keeps this layout.
struct DiskHeader {
  static constexpr std::array<char, 8> our_magic{'T', 'E', 'N', 'U', 'R', 'E', 'K', 'V'};
  static constexpr std::uint64_t first_version = 1;
  static constexpr std::uint64_t layout_version = 2;  // an entry may have a layout digest

  static DiskHeader of(std::size_t block_size, std::uint64_t version = first_version);

  bool is_sound() const;

  std::array<char, 8> magic{};
  std::uint64_t version = 0;
  std::uint64_t block_size = 0;
  std::uint64_t check = 0;
};

// What the index says of one slot. All zeros is an empty slot.
struct DiskEntry {
  static DiskEntry of(const RecoveredBlock& block, std::span<const std::byte> bytes);

  // The check depends on these two, so an entry is sound nowhere but in its own place.
  bool is_sound(std::uint32_t slot, std::size_t block_size) const;
  LayoutDigest layout(std::uint32_t slot, std::size_t block_size) const;
  RecoveredBlock block(std::uint32_t slot, std::size_t block_size) const;

  friend bool operator==(const DiskEntry&, const DiskEntry&) = default;

  BlockId id{};
  Key parent{};
  std::uint64_t order = 0;  // twice the sequence, plus 1 if there is a parent
  std::uint64_t block_check = 0;
  std::uint64_t check = 0;  // in version 2, its high half is the layout digest
};

static_assert(sizeof(DiskHeader) == 32 && std::has_unique_object_representations_v<DiskHeader>);
static_assert(sizeof(DiskEntry) == 72 && std::has_unique_object_representations_v<DiskEntry>);

template <typename Stored>
std::span<std::byte> stored_bytes(Stored& value) noexcept {
  return std::as_writable_bytes(std::span(&value, 1));
}

// Where each slot lies in the two files.
class DiskGeometry {
 public:
  // No entry crosses from one into the next, so none is ever written in part.
  static constexpr std::size_t sector = 512;
  static constexpr std::size_t entries_per_sector = sector / sizeof(DiskEntry);

  // Smaller blocks would pay too much for padding, and for a trip to the disk each.
  static constexpr std::size_t least_padded = 64 * KiB;

  explicit DiskGeometry(std::size_t block_size) noexcept : block_size_(block_size) {}

  std::size_t block_size() const noexcept { return block_size_; }
  bool is_padded() const noexcept { return block_size_ >= least_padded; }

  // Smaller blocks that need no padding are worth direct I/O too, since they move in runs.
  bool is_direct() const noexcept {
    return is_padded() || (block_size_ >= least_padded / 2 && block_size_ % (4 * KiB) == 0);
  }

  std::size_t stride() const noexcept {
    return is_padded() ? align_up(block_size_, 4 * KiB) : block_size_;
  }

  std::uint64_t block_offset(std::uint64_t slot) const noexcept {
    return std::max(sector, stride()) + slot * stride();
  }

  static std::uint64_t entry_offset(std::uint64_t slot) noexcept {
    return (1 + slot / entries_per_sector) * sector + slot % entries_per_sector * sizeof(DiskEntry);
  }

  // How many whole ones a file of that length has.
  std::uint64_t blocks_in(std::uint64_t length) const noexcept {
    return saturating_subtract(length, block_offset(0)) / stride();
  }

  static std::uint64_t entries_in(std::uint64_t length) noexcept {
    const std::uint64_t body = saturating_subtract(length, sector);
    return body / sector * entries_per_sector + body % sector / sizeof(DiskEntry);
  }

 private:
  std::size_t block_size_;
};

// The bytes of the index for some neighbouring slots. They start empty.
struct EntryRange {
  EntryRange(std::uint64_t first, std::size_t count)
      : offset(DiskGeometry::entry_offset(first)),
        bytes(DiskGeometry::entry_offset(first + count - 1) + sizeof(DiskEntry) - offset) {}

  DiskEntry get(std::uint64_t slot) const noexcept {
    DiskEntry entry;
    std::memcpy(&entry, &bytes[DiskGeometry::entry_offset(slot) - offset], sizeof entry);
    return entry;
  }

  void set(std::uint64_t slot, const DiskEntry& entry) noexcept {
    std::memcpy(&bytes[DiskGeometry::entry_offset(slot) - offset], &entry, sizeof entry);
  }

  std::uint64_t offset;
  std::vector<std::byte> bytes;
};

}  // namespace tenure
