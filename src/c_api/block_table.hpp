// Finds a live block by its address, for callers that keep no token.
//
// Open addressing with linear probing, at most half full. Erasing shifts entries back, so there
// are no tombstones and a long churn does not slow it. Not thread-safe.
#pragma once

#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

#include "tenure/allocator.hpp"

namespace tenure {

class BlockTable {
 public:
  // No block with that address may be present.
  void insert(Block block) {
    if (2 * (count_ + 1) > slots_.size()) [[unlikely]] {
      grow();
    }
    slots_[slot_of(block.address)] = block;
    ++count_;
  }

  // Empty if there is none at that address.
  Block remove(Address address) noexcept {
    std::size_t gap = slot_of(address);
    const Block found = slots_[gap];
    if (!found) {
      return {};
    }
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t slot = (gap + 1) & mask; slots_[slot]; slot = (slot + 1) & mask) {
      const std::size_t displacement = (slot - home_of(slots_[slot].address)) & mask;
      if (displacement >= ((slot - gap) & mask)) {
        slots_[gap] = slots_[slot];
        gap = slot;
      }
    }
    slots_[gap] = {};
    --count_;
    return found;
  }

  std::size_t size() const noexcept { return count_; }

 private:
  std::size_t home_of(Address address) const noexcept {
    const std::uint64_t mixed = (address >> 8 ^ address >> 21) * 0x9e3779b97f4a7c15;
    return mixed >> (64 - std::countr_zero(slots_.size()));
  }

  // Where the address is, or where it would go.
  std::size_t slot_of(Address address) const noexcept {
    std::size_t slot = home_of(address);
    while (slots_[slot] && slots_[slot].address != address) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  void grow() {
    for (const Block block : std::exchange(slots_, std::vector<Block>(2 * slots_.size()))) {
      if (block) {
        slots_[slot_of(block.address)] = block;
      }
    }
  }

  std::vector<Block> slots_ = std::vector<Block>(64);
  std::size_t count_ = 0;
};

}  // namespace tenure
