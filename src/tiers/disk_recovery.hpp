// Puts the slots of a disk tier in order as it opens. It reads the index, and no block that stays
// where it is. A crash at any point loses nothing that it would have kept.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tiers/disk_slots.hpp"

namespace tenure {

// How many sound entries there are. It changes nothing.
std::size_t count_blocks(const DiskSlots& slots);

// Afterwards every entry is sound, has its block's bytes, and lies below `capacity`. The files end
// with the last. Each loss gets a note. Returns a sequence above all that are stored.
std::uint64_t recover(DiskSlots& slots, std::size_t capacity, std::vector<std::string>& notes);

}  // namespace tenure
