// Chooses which block of a tier goes next.
//
// The blocks form a forest, each under the one before it in its sequence. Only leaves are evicted,
// in the order of their last use plus a lifetime for their kind. Under LRU every lifetime is 0, and
// the oldest sequence goes from its tail. A use takes constant time, since the heap hears of it
// only when the block comes to the top. Only `reserve` allocates. Not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/table_vector.hpp"
#include "tenure/tiers.hpp"
#include "tiers/ghosts.hpp"
#include "tiers/reuse_model.hpp"
#include "tiers/slot_heap.hpp"
#include "tiers/tier_clock.hpp"

namespace tenure {

// How many of a request's last blocks were never seen before: 0 for fewer than 4, 1 for fewer than
// 16, 2 for fewer than 64, or 3. A conversation's next turn differs from a new document in this.
using Novelty = std::uint8_t;

class Evictor {
 public:
  Evictor(Eviction eviction, std::size_t capacity, const TierClock& clock);

  // For the slots below `count`.
  void reserve(std::size_t count);

  // The tier is full with that many blocks, which may be fewer than it was meant to hold.
  void fill_at(std::size_t count);

  void insert(Slot slot, std::uint64_t hash, Slot parent) noexcept;

  // The blocks after it are of no use now, and go first unless they are used again.
  void remove(Slot slot, std::uint64_t hash) noexcept;

  Slot parent(Slot slot) const noexcept { return nodes_[slot].parent; }

  bool is_followed(Slot slot) const noexcept { return nodes_[slot].child != no_slot; }

  // The time since its last use, which compares with that of other block sizes.
  Age age(Slot slot) const noexcept {
    return nodes_[slot].orphaned ? orphan_age : clock_.since(nodes_[slot].used_at);
  }

  // For a slot with no parent. Does nothing if that would close a loop.
  void link(Slot slot, Slot parent) noexcept;

  // A request asks for the block; or it is touched again, perhaps for the same request.
  void use(Slot slot, Novelty novelty) noexcept;
  void refresh(Slot slot) noexcept;

  // A request missed here, so its blocks from this one on may be inserted soon.
  void expect(std::uint64_t hash, Novelty novelty) noexcept {
    expected_[hash % expected_.size()] = {static_cast<std::uint32_t>(hash >> 32), novelty};
  }

  bool learns() const noexcept { return model_ != nullptr; }
  bool remembers(std::uint64_t hash) noexcept { return ghosts_.find(hash) != nullptr; }

  // Starts to bring what `insert` or `remove` will need into the processor's cache.
  void warm(std::uint64_t hash) noexcept { ghosts_.warm(hash); }

  // The leaf to go, or `no_slot`. Those that it passes over stay out until they are offered again.
  template <typename Held>
  Slot first_leaf(Held held) noexcept {
    while (!leaves_.empty()) {
      const SlotHeap::Entry top = leaves_.top();
      if (held(top.slot)) {
        leaves_.erase(top.slot);
      } else if (top.rank != rank(top.slot)) {
        leaves_.set(top.slot, rank(top.slot));
      } else {
        return top.slot;
      }
    }
    return no_slot;
  }

  void offer(Slot slot) noexcept {
    if (nodes_[slot].child == no_slot &&
        (!leaves_.contains(slot) || rank(slot) < leaves_.rank(slot))) {
      leaves_.set(slot, rank(slot));
    }
  }

  // The least goes first.
  std::uint64_t rank(Slot slot) const noexcept {
    const Node& node = nodes_[slot];
    if (node.orphaned) {
      return 0;
    }
    return node.stamp + (model_ ? model_->lifetime(node.kind) << epoch_shift_ : 0);
  }

  void check(Slot slot, bool held) const;

 private:
  struct Node {
    std::uint64_t stamp = 0;  // of its last use
    Slot parent = no_slot;
    Slot child = no_slot;
    Slot next = no_slot;  // among its siblings
    Slot previous = no_slot;
    TierClock::Time used_at = 0;
    std::uint8_t uses = 0;
    Novelty novelty = 0;  // of its last request
    std::uint8_t kind = 0;
    bool continues : 1 = false;  // it began as an addition to a prefix that few share
    bool came_late : 1 = false;  // its last use came late; if it is new, its parent's did
    bool followed : 1 = false;   // it has had a child
    bool orphaned : 1 = false;
  };

  struct Expected {
    std::uint32_t fingerprint = 0;
    Novelty novelty = 0;
  };

  static std::uint8_t kind_of(const Node& node) noexcept;
  std::uint64_t epoch_of(const Node& node) const noexcept { return node.stamp >> epoch_shift_; }

  void tick(std::uint64_t ticks) noexcept;
  void stamp(Slot slot) noexcept;
  void detach(Slot slot) noexcept;
  void orphan_below(Slot top) noexcept;

  const TierClock& clock_;
  std::size_t capacity_;
  std::size_t filled_;  // the blocks that it holds when it is full
  int epoch_shift_;
  std::uint64_t now_ = 0;
  TableVector<Node> nodes_;
  SlotHeap leaves_;                    // a rank there is never above the true one
  std::unique_ptr<ReuseModel> model_;  // none under LRU
  Ghosts ghosts_;
  std::array<Expected, 256> expected_{};
};

}  // namespace tenure
