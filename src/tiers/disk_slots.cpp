#include "tiers/disk_slots.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/undo.hpp"
#include "storage/file/regular_file.hpp"
#include "tenure/interrupt.hpp"
#include "tiers/checksum.hpp"

namespace tenure {
namespace {

struct FoundHeader {
  explicit FoundHeader(TierFile& source) : file(source), length(source.length()) {
    file.read(0, stored_bytes(header).first(std::min<std::size_t>(length, sizeof header)));
  }

  // Whether the file is at most the start of a header, as a crash while it was made leaves it.
  bool is_blank() const {
    const std::size_t known = std::min<std::size_t>(length, header.magic.size());
    return length <= sizeof header &&
           (header.magic == DiskHeader().magic ||
            std::memcmp(header.magic.data(), DiskHeader::our_magic.data(), known) == 0);
  }

  TierFile& file;
  std::uint64_t length;
  DiskHeader header;
};

void require_match(const DiskHeader& header, std::size_t block_size, const TierFolder& folder) {
  if (header.version != DiskHeader::first_version && header.version != DiskHeader::layout_version) {
    throw folder.refusal("has format version " + std::to_string(header.version) +
                         ", and this Tenure reads versions 1 to " +
                         std::to_string(DiskHeader::layout_version) + "; use a newer Tenure");
  }
  if (header.block_size != block_size) {
    throw folder.refusal("has a block size of " + std::to_string(header.block_size) +
                         " bytes, not " + std::to_string(block_size) +
                         "; use that size, or another folder");
  }
}

std::vector<std::span<std::byte>> bytes_of(std::span<BlockIo* const> run) {
  std::vector<std::span<std::byte>> pieces(run.size());
  std::ranges::transform(run, pieces.begin(), &BlockIo::bytes);
  return pieces;
}

}  // namespace

DiskSlots::DiskSlots(std::shared_ptr<const TierFolder> folder, std::size_t block_size)
    : geometry_(block_size),
      folder_(std::move(folder)),
      index_(folder_->file(), folder_->path(), disk_index_name),
      data_(folder_->file(), folder_->path(), disk_data_name) {
  check_headers();
}

std::size_t DiskSlots::block_size_in(const TierFolder& folder) {
  for (const char* name : {disk_index_name, disk_data_name}) {
    TierFile file(folder.file(), folder.path(), name);
    if (const FoundHeader found(file); found.header.is_sound()) {
      return found.header.block_size;
    }
  }
  return 0;
}

void DiskSlots::check_headers() {
  const std::array found{FoundHeader(index_), FoundHeader(data_)};
  bool ours = found[0].is_blank() && found[1].is_blank();
  for (const FoundHeader& one : found) {
    if (one.header.is_sound()) {
      require_match(one.header, geometry_.block_size(), *folder_);
      ours = true;
    }
  }
  has_layouts_ =
      found[0].header.is_sound() && found[0].header.version == DiskHeader::layout_version;
  if (!ours && !has_sound_entry()) {
    throw folder_->refusal("is damaged beyond repair, or its files hold something else; remove " +
                           quote_path(index_.path()) + " and " + quote_path(data_.path()) +
                           " to start again");
  }
}

void DiskSlots::prepare(bool io_uring, std::vector<std::string>& notes) {
  for (const FoundHeader& one : {FoundHeader(index_), FoundHeader(data_)}) {
    if (!one.header.is_sound()) {
      DiskHeader header = DiskHeader::of(geometry_.block_size());
      folder_->sync();  // first, since no later open does it for a sound header
      one.file.write(0, stored_bytes(header));
      one.file.sync();
      if (!one.is_blank()) {
        notes.push_back("the header of " + quote_path(one.file.path()) +
                        " was damaged, and has been written again");
      }
    }
  }
  if (geometry_.is_direct()) {
    data_.use_direct_io(geometry_.stride(), io_uring, notes);
  }
}

bool DiskSlots::has_sound_entry() const {
  bool found = false;
  scan([&](std::uint32_t slot, const DiskEntry& entry) {
    found = found || entry.is_sound(slot, geometry_.block_size());
  });
  return found;
}

void DiskSlots::scan(const std::function<void(std::uint32_t, const DiskEntry&)>& visit) const {
  constexpr std::uint64_t step = 8192;
  const auto count = std::min<std::uint64_t>(entries(), std::numeric_limits<std::uint32_t>::max());
  for (std::uint64_t first = 0; first < count; first += step) {
    check_interrupt();
    const std::uint64_t end = std::min(first + step, count);
    EntryRange range(first, end - first);
    if (!index_.read(range.offset, range.bytes)) {
      throw Error(ErrorCode::io, quote_path(index_.path()) + " shrank while it was being read");
    }
    for (std::uint64_t slot = first; slot < end; ++slot) {
      const DiskEntry entry = range.get(slot);
      if (entry != DiskEntry()) {
        visit(static_cast<std::uint32_t>(slot), entry);
      }
    }
  }
}

std::string DiskSlots::read(std::uint32_t slot, const BlockId& id, std::span<std::byte> bytes,
                            LayoutDigest& layout) const {
  const auto flaw = [&](const TierFile& file, const char* words) {
    return "slot " + std::to_string(slot) + " of " + quote_path(file.path()) + " " + words;
  };
  DiskEntry entry;
  if (!index_.read(DiskGeometry::entry_offset(slot), stored_bytes(entry))) {
    return flaw(index_, "has been cut off");
  }
  if (entry.id != id || entry == DiskEntry()) {
    return flaw(index_, "does not hold the block");
  }
  if (!data_.read(geometry_.block_offset(slot), bytes)) {
    return flaw(data_, "has been cut off");
  }
  layout = entry.layout(slot, geometry_.block_size());
  return block_checksum(id, bytes, layout) == entry.block_check ? ""
                                                                : flaw(data_, "fails its checksum");
}

void DiskSlots::prepare_for(LayoutDigest layout) {
  if (layout != any_layout && !has_layouts_) {  // version 1 would take the entry for damage
    DiskHeader header = DiskHeader::of(geometry_.block_size(), DiskHeader::layout_version);
    index_.write(0, stored_bytes(header));
    has_layouts_ = true;
  }
}

DiskEntry DiskSlots::write_block(const RecoveredBlock& block, std::span<std::byte> bytes) {
  prepare_for(block.layout);
  const DiskEntry entry = DiskEntry::of(block, bytes);
  note_occupied(block.slot, 1);
  clear(block.slot);
  data_.write(geometry_.block_offset(block.slot), bytes, geometry_.stride());
  return entry;
}

// The entries come first, since the index must reach as far as the blocks do.
void DiskSlots::allocate(std::uint32_t first, std::size_t count) const noexcept {
  if (data_.is_hole(geometry_.block_offset(first + count - 1))) {
    succeeds([&] {
      EntryRange empty(first, count);
      index_.write(empty.offset, empty.bytes);
      data_.allocate(geometry_.block_offset(first), count * geometry_.stride());
    });
  }
}

bool DiskSlots::try_write_run(std::span<BlockIo* const> run,
                              const std::function<RecoveredBlock(const BlockIo&)>& describe) {
  const std::uint32_t first = run.front()->slot;
  EntryRange empty(first, run.size());
  EntryRange entries = empty;
  for (const BlockIo* io : run) {
    prepare_for(io->layout);
    entries.set(io->slot, DiskEntry::of(describe(*io), io->bytes));
  }
  note_occupied(first, run.size());
  index_.write(empty.offset, empty.bytes);
  if (!data_.try_write(geometry_.block_offset(first), {bytes_of(run), geometry_.stride()})) {
    return false;
  }
  index_.write(entries.offset, entries.bytes);
  // The page cache would keep a long run back until a flush, which then waits for all of them.
  if (const std::size_t size = run.size() * geometry_.stride();
      size >= MiB && !geometry_.is_direct()) {
    data_.start_write_back(geometry_.block_offset(first), size);
  }
  return true;
}

bool DiskSlots::try_read_run(std::span<BlockIo* const> run) const {
  const std::uint32_t first = run.front()->slot;
  EntryRange entries(first, run.size());
  const auto is_intact = [&](BlockIo* io) {
    const DiskEntry entry = entries.get(io->slot);
    io->layout = entry.layout(io->slot, geometry_.block_size());
    return entry.id == io->id && block_checksum(io->id, io->bytes, io->layout) == entry.block_check;
  };
  return index_.read(entries.offset, entries.bytes) &&
         data_.try_read(geometry_.block_offset(first), {bytes_of(run), geometry_.stride()}) &&
         std::ranges::all_of(run, is_intact);
}

// A full disk would refuse to write an entry that it never had.
void DiskSlots::erase(std::uint32_t slot) const {
  bool is_clear = false;
  succeeds([&] {
    DiskEntry entry;
    is_clear =
        !index_.read(DiskGeometry::entry_offset(slot), stored_bytes(entry)) || entry == DiskEntry();
  });
  if (!is_clear) {
    clear(slot);
  }
}

void DiskSlots::vacate(std::vector<std::uint32_t> slots, const std::function<void()>& on_progress) {
  constexpr std::size_t longest_hole = GiB;  // so that no one call takes long
  std::ranges::sort(slots);
  for (std::size_t i = 0, first = 0; i < slots.size(); ++i) {
    erase(slots[i]);
    if (i + 1 == slots.size() || slots[i + 1] != slots[i] + 1 ||
        (i - first) * geometry_.stride() >= longest_hole) {
      punch_holes(slots[std::exchange(first, i + 1)], slots[i] + 1);
    }
    on_progress();
  }
}

void DiskSlots::note_occupied(std::uint32_t first, std::size_t count) {
  const std::lock_guard lock(vacant_mutex_);
  for (std::size_t slot = first; slot < std::min(first + count, vacant_.size()); ++slot) {
    vacant_[slot] = false;
  }
}

// The hole takes in the vacant neighbours that share its first and its last page.
void DiskSlots::punch_holes(std::uint32_t first, std::uint32_t end) {
  const std::size_t margin = divide_up(4 * KiB, geometry_.stride());
  const std::lock_guard lock(vacant_mutex_);
  vacant_.resize(std::max<std::size_t>(vacant_.size(), end));
  std::fill(vacant_.begin() + first, vacant_.begin() + end, true);
  for (std::size_t i = 0; i < margin && !geometry_.is_padded(); ++i) {
    first -= first != 0 && vacant_[first - 1] ? 1 : 0;
    end += end != vacant_.size() && vacant_[end] ? 1 : 0;
  }
  data_.punch_hole(geometry_.block_offset(first), (end - first) * geometry_.stride());
}

void DiskSlots::write_entry(std::uint32_t slot, DiskEntry entry) const {
  index_.write(DiskGeometry::entry_offset(slot), stored_bytes(entry));
}

void DiskSlots::cut_to(std::uint64_t count) const {
  data_.cut_to(geometry_.block_offset(count));
  index_.cut_to(DiskGeometry::entry_offset(count));
}

void DiskSlots::sync() {
  data_.sync();
  index_.sync();
}

}  // namespace tenure
