#include "tiers/disk_recovery.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "tenure/interrupt.hpp"

namespace tenure {
namespace {

void note_loss(std::vector<std::string>& notes, std::uint64_t count, const std::string& cause) {
  if (count != 0) {
    notes.push_back("lost " + std::to_string(count) + (count == 1 ? " block" : " blocks") +
                    ", since " + cause);
  }
}

// One for each id and layout, in that order.
std::vector<RecoveredBlock> distinct_blocks(const DiskSlots& slots) {
  std::vector<RecoveredBlock> blocks;
  slots.scan([&](std::uint32_t slot, const DiskEntry& entry) {
    blocks.push_back(entry.block(slot, slots.geometry().block_size()));
  });
  std::sort(blocks.begin(), blocks.end(), [](const RecoveredBlock& a, const RecoveredBlock& b) {
    return std::tie(a.id.space, a.id.key, a.layout, b.sequence, a.slot) <
           std::tie(b.id.space, b.id.key, b.layout, a.sequence, b.slot);
  });
  const auto same = [](const RecoveredBlock& a, const RecoveredBlock& b) {
    return a.id == b.id && a.layout == b.layout;
  };
  blocks.erase(std::unique(blocks.begin(), blocks.end(), same), blocks.end());
  return blocks;
}

std::optional<std::size_t> parent_among(const std::vector<RecoveredBlock>& blocks,
                                        std::size_t child) {
  if (!blocks[child].parent) {
    return std::nullopt;
  }
  const BlockId id{blocks[child].id.space, *blocks[child].parent};
  auto found = std::partition_point(blocks.begin(), blocks.end(), [&](const RecoveredBlock& one) {
    return std::tie(one.id.space, one.id.key) < std::tie(id.space, id.key);
  });
  while (found != blocks.end() && found->id == id &&
         !layouts_match(found->layout, blocks[child].layout)) {
    ++found;
  }
  if (found == blocks.end() || found->id != id) {
    return std::nullopt;
  }
  return found - blocks.begin();
}

// The newest blocks, each with all before it: the oldest of all is often a prefix of the others.
std::vector<RecoveredBlock> worth_keeping(const std::vector<RecoveredBlock>& blocks,
                                          std::size_t capacity) {
  std::vector<std::size_t> newest_first(blocks.size());
  std::iota(newest_first.begin(), newest_first.end(), 0);
  std::sort(newest_first.begin(), newest_first.end(),
            [&](std::size_t a, std::size_t b) { return blocks[a].sequence > blocks[b].sequence; });
  std::vector<RecoveredBlock> kept;
  std::vector<bool> taken(blocks.size());
  for (const std::size_t last : newest_first) {
    const auto chain_start = static_cast<std::ptrdiff_t>(kept.size());
    for (std::optional at = last; at && !taken[*at]; at = parent_among(blocks, *at)) {
      taken[*at] = true;
      kept.push_back(blocks[*at]);
    }
    std::reverse(kept.begin() + chain_start, kept.end());
  }
  kept.resize(std::min(kept.size(), capacity));
  return kept;
}

void move_below(DiskSlots& slots, std::size_t capacity, std::vector<std::string>& notes) {
  const std::vector<RecoveredBlock> all = distinct_blocks(slots);
  const std::vector<RecoveredBlock> kept = worth_keeping(all, capacity);
  std::vector<bool> occupied(capacity);
  for (const RecoveredBlock& block : kept) {
    if (block.slot < capacity) {
      occupied[block.slot] = true;
    }
  }
  slots.scan([&](std::uint32_t slot, const DiskEntry& /*entry*/) {
    if (slot < capacity && !occupied[slot]) {
      slots.clear(slot);
    }
  });
  std::vector<std::byte> bytes(slots.geometry().block_size());
  std::vector<std::pair<std::uint32_t, DiskEntry>> moved;
  std::uint32_t target = 0;
  std::uint64_t damaged = 0;
  for (RecoveredBlock block : kept) {
    if (block.slot < capacity) {
      continue;
    }
    check_interrupt();
    if (!slots.read(block.slot, block.id, bytes, block.layout).empty()) {
      ++damaged;
      continue;
    }
    while (occupied[target]) {
      ++target;
    }
    block.slot = target++;
    moved.emplace_back(block.slot, slots.write_block(block, bytes));
  }
  // An entry that outlived its bytes in a loss of power would be taken for the block.
  slots.sync();
  for (const auto& [slot, entry] : moved) {
    slots.write_entry(slot, entry);
  }
  slots.sync();
  note_loss(notes, damaged, "the checksum was wrong");
  note_loss(notes, all.size() - kept.size(),
            "the folder held " + std::to_string(all.size()) + " and this size has room for " +
                std::to_string(capacity));
}

}  // namespace

std::size_t count_blocks(const DiskSlots& slots) {
  const std::uint64_t blocks = slots.blocks();
  std::size_t count = 0;
  slots.scan([&](std::uint32_t slot, const DiskEntry& entry) {
    count += slot < blocks && entry.is_sound(slot, slots.geometry().block_size()) ? 1 : 0;
  });
  return count;
}

std::uint64_t recover(DiskSlots& slots, std::size_t capacity, std::vector<std::string>& notes) {
  const std::uint64_t entries = slots.entries();
  const std::uint64_t blocks = slots.blocks();
  std::uint64_t damaged = 0;
  std::uint64_t cut_off = 0;
  std::uint64_t next_sequence = 1;
  std::uint64_t end = 0;  // of the slots in use
  slots.scan([&](std::uint32_t slot, const DiskEntry& entry) {
    const bool sound = entry.is_sound(slot, slots.geometry().block_size());
    if (!sound || slot >= blocks) {
      ++(sound ? cut_off : damaged);
      slots.clear(slot);
      return;
    }
    next_sequence = std::max(next_sequence, entry.order / 2 + 1);
    end = slot + std::uint64_t{1};
  });
  note_loss(notes, damaged, "the index was damaged");
  note_loss(notes, cut_off, "the file of blocks was cut short");
  note_loss(notes, saturating_subtract(blocks, entries), "the index was cut short");
  if (end > capacity) {
    move_below(slots, capacity, notes);
    end = 0;
    slots.scan([&](std::uint32_t slot, const DiskEntry& /*entry*/) {
      end = slot < capacity ? slot + std::uint64_t{1} : end;
    });
  }
  slots.cut_to(end);
  return next_sequence;
}

}  // namespace tenure
