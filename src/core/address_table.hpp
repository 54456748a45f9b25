// Finds a value by an address, for callers that keep no token. No address is 0.
//
// Open addressing with linear probing, at most half full. Erasing shifts entries back, so there
// are no tombstones and a long churn does not slow it. Not thread-safe.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tenure/size.hpp"

namespace tenure {

template <typename Value>
class AddressTable {
 public:
  // The address must not be present.
  void insert(Address address, Value value) {
    if (2 * (count_ + 1) > slots_.size()) [[unlikely]] {
      grow();
    }
    slots_[slot_of(address)] = {address, value};
    ++count_;
  }

  std::optional<Value> find(Address address) const noexcept {
    const Slot& slot = slots_[slot_of(address)];
    return slot.address != 0 ? std::optional(slot.value) : std::nullopt;
  }

  std::optional<Value> remove(Address address) noexcept {
    std::size_t gap = slot_of(address);
    const Slot found = slots_[gap];
    if (found.address == 0) {
      return std::nullopt;
    }
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t slot = (gap + 1) & mask; slots_[slot].address != 0; slot = (slot + 1) & mask) {
      const std::size_t displacement = (slot - home_of(slots_[slot].address)) & mask;
      if (displacement >= ((slot - gap) & mask)) {
        slots_[gap] = slots_[slot];
        gap = slot;
      }
    }
    slots_[gap] = {};
    --count_;
    return found.value;
  }

  std::size_t size() const noexcept { return count_; }

 private:
  struct Slot {
    Address address = 0;
    Value value{};
  };

  std::size_t home_of(Address address) const noexcept {
    const std::uint64_t mixed = (address >> 8 ^ address >> 21) * 0x9e3779b97f4a7c15;
    return mixed >> (64 - std::countr_zero(slots_.size()));
  }

  // Where the address is, or where it would go.
  std::size_t slot_of(Address address) const noexcept {
    std::size_t slot = home_of(address);
    while (slots_[slot].address != 0 && slots_[slot].address != address) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.address != 0) {
        slots_[slot_of(slot.address)] = slot;
      }
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::size_t count_ = 0;
};

}  // namespace tenure
