// A binary heap of slots, the least rank first, from which any slot can be taken. Only `reserve`
// allocates. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/table_vector.hpp"
#include "tiers/block_index.hpp"

namespace tenure {

class SlotHeap {
 public:
  struct [[gnu::packed]] Entry {
    std::uint64_t rank;
    Slot slot;
  };

  // For the slots below `count`.
  void reserve(std::size_t count) {
    entries_.reserve(count);
    positions_.reserve(count);
    positions_.resize(count, no_slot);
  }

  bool empty() const noexcept { return entries_.empty(); }
  Entry top() const noexcept { return entries_.front(); }
  bool contains(Slot slot) const noexcept { return positions_[slot] != no_slot; }
  std::uint64_t rank(Slot slot) const noexcept { return entries_[positions_[slot]].rank; }

  // Adds the slot, or changes its rank.
  void set(Slot slot, std::uint64_t rank) noexcept {
    if (!contains(slot)) {
      positions_[slot] = static_cast<Slot>(entries_.size());
      entries_.emplace_back();
    }
    settle(positions_[slot], {rank, slot});
  }

  void erase(Slot slot) noexcept {
    if (!contains(slot)) {
      return;
    }
    const Entry last = entries_.back();
    entries_.pop_back();
    if (last.slot != slot) {
      settle(positions_[slot], last);
    }
    positions_[slot] = no_slot;
  }

  template <typename Rank>
  void rank_again(Rank rank_of) noexcept {
    for (std::size_t at = entries_.size(); at-- > 0;) {
      sink(at, {rank_of(entries_[at].slot), entries_[at].slot});
    }
  }

 private:
  void write(std::size_t at, Entry entry) noexcept {
    entries_[at] = entry;
    positions_[entry.slot] = static_cast<Slot>(at);
  }

  void settle(std::size_t at, Entry entry) noexcept {
    for (; at > 0 && entry.rank < entries_[(at - 1) / 2].rank; at = (at - 1) / 2) {
      write(at, entries_[(at - 1) / 2]);
    }
    sink(at, entry);
  }

  void sink(std::size_t at, Entry entry) noexcept {
    for (std::size_t child = 2 * at + 1; child < entries_.size(); child = 2 * at + 1) {
      if (child + 1 < entries_.size() && entries_[child + 1].rank < entries_[child].rank) {
        ++child;
      }
      if (entry.rank <= entries_[child].rank) {
        break;
      }
      write(at, entries_[child]);
      at = child;
    }
    write(at, entry);
  }

  TableVector<Entry> entries_;
  TableVector<Slot> positions_;
};

}  // namespace tenure
