// Which block is in which slot of one tier, and who is using it. No bytes, and no waiting.
//
// A block is listed while lookups can find it. A slot is free once it is not listed, not held and
// in no transfer. Holds change what is evicted, and transfers only delay it, so the choice never
// depends on timing; only a slot that is marked as slow is passed over.
//
// The table has the blocks of one size. It owns the slots that the tier's budget has admitted to
// it, and the others are vacant. A block whose parent is its own key is unchained, and is never
// linked to another. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tiers/block_index.hpp"
#include "tiers/evictor.hpp"

namespace tenure {

enum class SlotState : std::uint8_t {
  vacant,
  free,
  draft,
  arriving,
  ready,
  suspect,  // its last load failed, for a cause that may pass
  failed,
};

class SlotTable {
 public:
  struct Record {
    BlockId id;
    std::uint32_t holds = 0;
    std::uint16_t transfers = 0;
    SlotState state = SlotState::vacant;
    bool listed : 1 = false;
    bool slow : 1 = false;     // its transfer waits for a remote or stalled tier
    bool retired : 1 = false;  // the tier has no room for it
    bool unchained : 1 = false;
  };

  enum class Room {
    found,
    busy,      // the block to evict is in a transfer
    held,      // every slot is held, or slow
    declined,  // only the blocks before this one could make room
  };

  struct Claim {
    Room room = Room::found;
    Slot slot = no_slot;
    bool evicted = false;  // the block whose id the slot's record still has
  };

  class Observer {
   public:
    virtual void before_listing(const BlockId& id, const std::optional<Key>& parent) noexcept = 0;
    virtual void after_unlisting(const BlockId& id) noexcept = 0;

   protected:
    ~Observer() = default;
  };

  SlotTable(Eviction eviction, std::size_t capacity, std::size_t block_size, TierClock& clock)
      : capacity_(capacity),
        block_size_(block_size),
        clock_(clock),
        evictor_(eviction, capacity, clock) {}

  void set_observer(Observer* observer) noexcept { observer_ = observer; }

  // Lists the blocks that a tier found as it opened. Returns the slots of older copies, which are
  // now free.
  std::vector<Slot> restore(std::vector<RecoveredBlock> blocks);

  const Record& operator[](Slot slot) const noexcept { return records_[slot]; }
  std::size_t capacity() const noexcept { return capacity_; }
  std::size_t size() const noexcept { return records_.size(); }  // all slots from here are vacant
  std::size_t owned() const noexcept { return owned_; }
  std::size_t listed() const noexcept { return listed_; }
  std::size_t held() const noexcept { return held_; }
  std::size_t drafts() const noexcept;  // takes linear time
  std::uint64_t evictions() const noexcept { return evictions_; }

  Slot find(const BlockId& id) const noexcept {
    return index_.find(BlockHash{}(id), [&](Slot slot) { return records_[slot].id == id; });
  }

  // Starts to bring what a `find` will need into the processor's cache.
  void warm(const BlockId& id) const noexcept { index_.warm(BlockHash{}(id)); }

  std::optional<Key> parent_of(Slot slot) const noexcept;

  // The layout that a listed or held block was written in.
  LayoutDigest layout(Slot slot) const noexcept { return layouts_[slot]; }
  void set_layout(Slot slot, LayoutDigest layout) noexcept { layouts_[slot] = layout; }

  // As `Occupant` describes them.
  Slot victim() noexcept;
  std::optional<Age> age(Slot slot) const noexcept;
  bool is_followed(Slot slot) const noexcept;
  Slot vacant_slot() const noexcept;
  std::size_t reach() const noexcept;
  bool may_grow() const noexcept { return !limited_at_; }
  void admit(Slot slot);
  void surrender(Slot slot) noexcept;

  bool has_free_slot() const noexcept { return free_ != no_slot; }

  // Whether the budget should be asked for a slot before a claim, and that it has refused one.
  bool wants_a_slot() noexcept;
  void note_full() noexcept;

  // Gives a draft for that block, evicting if it must. The caller lists it, holds it or collects
  // it.
  Claim claim(const BlockId& id, const std::optional<Key>& parent, bool may_decline);

  void list(Slot slot, const BlockId& id, const std::optional<Key>& parent, SlotState state,
            LayoutDigest layout) noexcept;
  void unlist(Slot slot) noexcept;
  void arrive(Slot slot, bool intact) noexcept;

  // Only for a block that has arrived.
  void set_suspect(Slot slot, bool suspect) noexcept {
    records_[slot].state = suspect ? SlotState::suspect : SlotState::ready;
  }

  // The mark lasts until the slot's block has arrived, or its transfers have ended.
  void mark_slow(Slot slot) noexcept { records_[slot].slow = true; }

  // The table stops growing, and does not use this slot again, until it is widened.
  void retire(Slot slot) noexcept;
  void widen() noexcept;

  // Frees the slot if nothing needs it any more, and says so.
  bool collect(Slot slot) noexcept;

  void hold(Slot slot) noexcept { held_ += records_[slot].holds++ == 0 ? 1 : 0; }
  void release(Slot slot) noexcept;
  void begin_transfer(Slot slot) noexcept { ++records_[slot].transfers; }

  void end_transfer(Slot slot) noexcept {
    if (--records_[slot].transfers == 0) {
      unmark_slow(slot);
    }
  }

  // Uses the blocks of a request, of which the store has the first `found` in some tier.
  void use(Key space, std::span<const Key> keys, std::size_t found) noexcept;
  void refresh(Slot slot) noexcept { evictor_.refresh(slot); }

  // For a block that came before its parent did, or was put without naming it.
  void link(Slot slot, Key parent) noexcept;

  void check() const;

 private:
  Slot find_parent(const BlockId& id, const std::optional<Key>& parent) const noexcept {
    return parent ? find({id.space, *parent}) : no_slot;
  }

  Novelty novelty_of(Key space, std::span<const Key> keys) noexcept;
  void grow(std::size_t count);
  void push_onto(Slot& chain, Slot slot, SlotState state) noexcept;
  Slot take_from(Slot& chain, Slot slot) noexcept;
  bool is_kept(Slot slot) const noexcept {
    return records_[slot].holds != 0 || records_[slot].slow;
  }
  void unmark_slow(Slot slot) noexcept;
  Claim evict(Slot parent, bool may_decline) noexcept;
  Slot first_unheld() const noexcept;

  std::size_t capacity_;
  std::size_t block_size_;
  TierClock& clock_;
  Observer* observer_ = nullptr;
  std::optional<std::uint64_t> limited_at_;  // the evictions when it stopped growing
  TableVector<Record> records_;
  TableVector<LayoutDigest> layouts_;
  std::size_t reserved_ = 0;  // the slots that the evictor has room for
  std::size_t owned_ = 0;

  // Chains of slots. The two halves of a record's key are the next slot and the previous one.
  Slot free_ = no_slot;
  Slot retired_ = no_slot;
  Slot vacant_ = no_slot;

  BlockIndex index_;
  Evictor evictor_;
  std::optional<BlockId> declined_;  // the latest; what follows it is declined too
  std::size_t listed_ = 0;
  std::size_t held_ = 0;
  std::uint64_t evictions_ = 0;
};

}  // namespace tenure
