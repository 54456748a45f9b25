#include "tiers/disk_format.hpp"

#include "tiers/checksum.hpp"

namespace tenure {
namespace {

template <typename Stored>
std::uint64_t check_of(const Stored& value, std::uint64_t seed) {
  return checksum(std::as_bytes(std::span(&value, 1)).first(offsetof(Stored, check)), seed);
}

std::uint64_t entry_seed(std::uint32_t slot, std::size_t block_size) {
  const std::array<std::uint64_t, 3> words{DiskHeader::our_version, block_size, slot};
  return checksum(std::as_bytes(std::span(words)));
}

}  // namespace

DiskHeader DiskHeader::of(std::size_t block_size, std::uint64_t version) {
  DiskHeader header{.magic = our_magic, .version = version, .block_size = block_size};
  header.check = check_of(header, 0);
  return header;
}

bool DiskHeader::is_sound() const {
  return magic == our_magic && check == check_of(*this, 0);
}

DiskEntry DiskEntry::of(const KeptBlock& block, std::span<const std::byte> bytes) {
  return {.id = block.id,
          .parent = block.parent.value_or(Key()),
          .order = 2 * block.sequence + (block.parent ? 1 : 0),
          .block_check = block_checksum(block.id, bytes)};
}

void DiskEntry::seal(std::uint32_t slot, std::size_t block_size) {
  check = check_of(*this, entry_seed(slot, block_size));
}

bool DiskEntry::is_sound(std::uint32_t slot, std::size_t block_size) const {
  return check == check_of(*this, entry_seed(slot, block_size));
}

KeptBlock DiskEntry::block(std::uint32_t slot) const noexcept {
  return {.id = id,
          .parent = order % 2 != 0 ? std::optional(parent) : std::nullopt,
          .slot = slot,
          .sequence = order / 2};
}

}  // namespace tenure
