// A hash table for hot paths, whose keys are addresses or sizes. No key is 0.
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

namespace tenure {

template <typename Value>
class IntegerMap {
 public:
  // The key must not be present.
  void insert(std::uint64_t key, Value value) {
    if (2 * (count_ + 1) > slots_.size()) [[unlikely]] {
      grow();
    }
    slots_[slot_of(key)] = {key, std::move(value)};
    ++count_;
  }

  std::optional<Value> find(std::uint64_t key) const noexcept {
    const Slot& slot = slots_[slot_of(key)];
    return slot.key != 0 ? std::optional(slot.value) : std::nullopt;
  }

  // The value, or a default one if the key is not present.
  const Value& operator[](std::uint64_t key) const noexcept { return slots_[slot_of(key)].value; }

  std::optional<Value> remove(std::uint64_t key) noexcept {
    std::size_t gap = slot_of(key);
    Slot found = std::move(slots_[gap]);
    if (found.key == 0) {
      return std::nullopt;
    }
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t slot = (gap + 1) & mask; slots_[slot].key != 0; slot = (slot + 1) & mask) {
      const std::size_t displacement = (slot - first_slot_of(slots_[slot].key)) & mask;
      if (displacement >= ((slot - gap) & mask)) {
        slots_[gap] = std::move(slots_[slot]);
        gap = slot;
      }
    }
    slots_[gap] = {};
    --count_;
    return std::move(found.value);
  }

  // Calls `visit(key, value)` for each entry.
  template <typename Visitor>
  void visit(Visitor visit) const {
    for (const Slot& slot : slots_) {
      if (slot.key != 0) {
        visit(slot.key, slot.value);
      }
    }
  }

  std::size_t size() const noexcept { return count_; }

 private:
  struct Slot {
    std::uint64_t key = 0;
    Value value{};
  };

  // Most keys are multiples of 256, which a multiplication alone would leave in long runs.
  std::size_t first_slot_of(std::uint64_t key) const noexcept {
    return (std::rotr(key, 8) ^ key >> 21) * 0x9e3779b97f4a7c15 >> shift_;
  }

  // Where the key is, or where it would go.
  std::size_t slot_of(std::uint64_t key) const noexcept {
    std::size_t slot = first_slot_of(key);
    while (slots_[slot].key != 0 && slots_[slot].key != key) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  [[gnu::noinline]] void grow() {
    std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    --shift_;
    for (Slot& slot : old) {
      if (slot.key != 0) {
        slots_[slot_of(slot.key)] = std::move(slot);
      }
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  int shift_ = 64 - std::countr_zero(slots_.size());
  std::size_t count_ = 0;
};

}  // namespace tenure
