#include "tiers/slot_table.hpp"

#include <algorithm>

#include "base/invariant.hpp"
#include "base/undo.hpp"

namespace tenure {

void SlotTable::grow(std::size_t count) {
  if (count > reserved_) {
    const std::size_t more = std::min(std::max(count, reserved_ + reserved_ / 4 + 64), capacity_);
    records_.reserve(more);
    layouts_.reserve(more);
    evictor_.reserve(more);
    reserved_ = more;
  }
  const std::size_t before = records_.size();
  records_.resize(count);
  layouts_.resize(count);
  while (count-- > before) {
    push_onto(vacant_, static_cast<Slot>(count), SlotState::vacant);
  }
}

void SlotTable::push_onto(Slot& chain, Slot slot, SlotState state) noexcept {
  records_[slot] = {
      .id = {.space = {}, .key = {chain, no_slot}}, .state = state, .retired = &chain == &retired_};
  if (chain != no_slot) {
    records_[chain].id.key.high = slot;
  }
  chain = slot;
}

Slot SlotTable::take_from(Slot& chain, Slot slot) noexcept {
  const auto [next, previous] = records_[slot].id.key;
  if (previous != no_slot) {
    records_[previous].id.key.low = next;
  } else {
    chain = static_cast<Slot>(next);
  }
  if (next != no_slot) {
    records_[next].id.key.high = previous;
  }
  return slot;
}

void SlotTable::retire(Slot slot) noexcept {
  records_[slot].retired = true;
  limited_at_ = evictions_;
  note_full();
}

void SlotTable::widen() noexcept {
  limited_at_.reset();
  while (retired_ != no_slot) {
    push_onto(free_, take_from(retired_, retired_), SlotState::free);
  }
}

bool SlotTable::wants_a_slot() noexcept {
  constexpr std::uint64_t evictions_between_tries = 8192;  // the disk may have more room by then
  if (limited_at_ && evictions_ - *limited_at_ >= evictions_between_tries) {
    widen();
  }
  return free_ == no_slot && owned_ != capacity_;
}

void SlotTable::note_full() noexcept {
  succeeds([&] { evictor_.fill_at(listed_); });
}

Slot SlotTable::victim() noexcept {
  return free_ != no_slot ? free_ : evictor_.first_leaf([&](Slot slot) { return is_kept(slot); });
}

std::optional<Age> SlotTable::age(Slot slot) const noexcept {
  if (is_kept(slot)) {
    return std::nullopt;
  }
  return records_[slot].listed ? evictor_.age(slot) : free_age;
}

bool SlotTable::is_followed(Slot slot) const noexcept {
  return records_[slot].listed && evictor_.is_followed(slot);
}

Slot SlotTable::vacant_slot() const noexcept {
  return vacant_ != no_slot ? vacant_ : static_cast<Slot>(records_.size());
}

// Each slot below one that is owned has a record, so tiny blocks must not start far into a large
// tier.
std::size_t SlotTable::reach() const noexcept {
  return std::min(capacity_, std::max(records_.size(), (std::size_t{1} << 20) + 2 * owned_));
}

void SlotTable::admit(Slot slot) {
  index_.reserve(owned_ + 1);
  if (slot >= records_.size()) {
    grow(slot + std::size_t{1});
  }
  push_onto(free_, take_from(vacant_, slot), SlotState::free);
  ++owned_;
}

void SlotTable::surrender(Slot slot) noexcept {
  if (records_[slot].listed) {
    unlist(slot);
    ++evictions_;
  } else {
    take_from(records_[slot].retired ? retired_ : free_, slot);
  }
  push_onto(vacant_, slot, SlotState::vacant);
  --owned_;
}

void SlotTable::unmark_slow(Slot slot) noexcept {
  Record& record = records_[slot];
  if (record.slow && record.listed) {
    evictor_.offer(slot);
  }
  record.slow = false;
}

std::vector<Slot> SlotTable::restore(std::vector<RecoveredBlock> blocks) {
  std::size_t count = 0;
  for (const RecoveredBlock& block : blocks) {
    invariant(block.slot < capacity_, "a tier keeps its blocks inside its capacity");
    count = std::max<std::size_t>(count, block.slot + 1);
  }
  index_.reserve(count);
  grow(count);
  vacant_ = no_slot;
  owned_ = count;
  std::sort(blocks.begin(), blocks.end(), [](const RecoveredBlock& a, const RecoveredBlock& b) {
    return a.sequence < b.sequence;
  });
  std::vector<Slot> stale;
  const TierClock::Time started = clock_.now();
  for (const RecoveredBlock& block : blocks) {
    invariant(!records_[block.slot].listed, "a tier keeps one block in a slot");
    if (const Slot older = find(block.id); older != no_slot) {
      stale.push_back(older);
      unlist(older);
    }
    clock_.set(static_cast<TierClock::Time>(block.sequence));  // all sizes share the sequence
    list(block.slot, block.id, block.parent, SlotState::ready, block.layout);
  }
  for (const RecoveredBlock& block : blocks) {
    if (block.parent && records_[block.slot].listed) {
      link(block.slot, *block.parent);
    }
  }
  for (auto slot = static_cast<Slot>(count); slot-- > 0;) {
    if (!records_[slot].listed) {
      push_onto(free_, slot, SlotState::free);
    }
  }
  if (started > clock_.now()) {
    clock_.set(started);
  }
  return stale;
}

std::size_t SlotTable::drafts() const noexcept {
  return static_cast<std::size_t>(
      std::count_if(records_.begin(), records_.end(),
                    [](const Record& record) { return record.state == SlotState::draft; }));
}

std::optional<Key> SlotTable::parent_of(Slot slot) const noexcept {
  const Slot parent = records_[slot].unchained ? slot : evictor_.parent(slot);
  return parent != no_slot ? std::optional(records_[parent].id.key) : std::nullopt;
}

Novelty SlotTable::novelty_of(Key space, std::span<const Key> keys) noexcept {
  Novelty novelty = 0;
  for (std::size_t last = 4; evictor_.learns() && last <= std::min<std::size_t>(keys.size(), 64);
       last *= 4) {
    const BlockId id{space, keys[keys.size() - last]};
    if (find(id) != no_slot || evictor_.remembers(BlockHash{}(id))) {
      break;
    }
    ++novelty;
  }
  return novelty;
}

void SlotTable::use(Key space, std::span<const Key> keys, std::size_t found) noexcept {
  const Novelty novelty = novelty_of(space, keys);
  bool missed = false;
  for (std::size_t i = 0; i < std::min(found + 1, keys.size()); ++i) {
    const BlockId id{space, keys[i]};
    if (const Slot slot = i < found ? find(id) : no_slot; slot != no_slot) {
      evictor_.use(slot, novelty);
      if (i != 0) {
        link(slot, keys[i - 1]);
      }
    } else if (!std::exchange(missed, true)) {
      evictor_.expect(BlockHash{}(id), novelty);
    }
  }
}

// For when every leaf is held: a block that is not leased still makes room.
Slot SlotTable::first_unheld() const noexcept {
  Slot first = no_slot;
  for (Slot slot = 0; held_ < owned_ && slot < records_.size(); ++slot) {
    if (records_[slot].listed && records_[slot].holds == 0 && !records_[slot].slow &&
        (first == no_slot || evictor_.rank(slot) >= evictor_.rank(first))) {
      first = slot;  // the latest in its sequence, which the fewest blocks need
    }
  }
  return first;
}

SlotTable::Claim SlotTable::evict(Slot parent, bool may_decline) noexcept {
  const auto held = [&](Slot slot) { return is_kept(slot); };
  Slot victim = evictor_.first_leaf([&](Slot slot) { return slot == parent || held(slot); });
  if (parent != no_slot) {
    evictor_.offer(parent);
  }
  if (victim == no_slot) {
    victim = evictor_.first_leaf(held);
    if (victim != no_slot && may_decline) {
      return {Room::declined};
    }
  }
  if (victim == no_slot) {
    victim = first_unheld();
  }
  if (victim == no_slot) {
    return {Room::held};
  }
  if (records_[victim].transfers != 0) {
    return {Room::busy};
  }
  unlist(victim);
  ++evictions_;
  return {Room::found, victim, true};
}

SlotTable::Claim SlotTable::claim(const BlockId& id, const std::optional<Key>& parent,
                                  bool may_decline) {
  evictor_.warm(BlockHash{}(id));
  Claim claim;
  if (free_ != no_slot) {
    claim.slot = take_from(free_, free_);
  } else {
    const Slot before = find_parent(id, parent);
    const bool follows_declined =
        may_decline && parent && before == no_slot && declined_ == BlockId{id.space, *parent};
    claim = follows_declined ? Claim{Room::declined} : evict(before, may_decline);
  }
  if (claim.room == Room::found) {
    records_[claim.slot].state = SlotState::draft;
  } else if (claim.room == Room::declined) {
    declined_ = id;
  }
  return claim;
}

void SlotTable::list(Slot slot, const BlockId& id, const std::optional<Key>& parent,
                     SlotState state, LayoutDigest layout) noexcept {
  if (observer_ != nullptr) {
    observer_->before_listing(id, parent);
  }
  layouts_[slot] = layout;
  const std::uint64_t hash = BlockHash{}(id);
  evictor_.insert(slot, hash, find_parent(id, parent));
  index_.insert(hash, slot);
  Record& record = records_[slot];
  record.id = id;
  record.state = state;
  record.listed = true;
  record.unchained = parent == id.key;
  ++listed_;
  clock_.advance(block_size_);
}

void SlotTable::unlist(Slot slot) noexcept {
  if (records_[slot].listed) {
    records_[slot].listed = false;
    const std::uint64_t hash = BlockHash{}(records_[slot].id);
    evictor_.warm(hash);
    index_.erase(hash, slot);
    evictor_.remove(slot, hash);
    --listed_;
    if (observer_ != nullptr) {
      observer_->after_unlisting(records_[slot].id);
    }
  }
}

void SlotTable::arrive(Slot slot, bool intact) noexcept {
  records_[slot].state = intact ? SlotState::ready : SlotState::failed;
  unmark_slow(slot);
  if (!intact) {
    unlist(slot);
  }
}

bool SlotTable::collect(Slot slot) noexcept {
  const Record& record = records_[slot];
  if (record.listed || record.holds != 0 || record.transfers != 0) {
    return false;
  }
  push_onto(record.retired ? retired_ : free_, slot, SlotState::free);
  return true;
}

void SlotTable::release(Slot slot) noexcept {
  if (--records_[slot].holds == 0) {
    --held_;
    if (records_[slot].listed) {
      evictor_.offer(slot);
    } else {
      collect(slot);
    }
  }
}

void SlotTable::link(Slot slot, Key parent) noexcept {
  if (evictor_.parent(slot) == no_slot && !records_[slot].unchained) {
    if (const Slot before = find_parent(records_[slot].id, parent); before != no_slot) {
      evictor_.link(slot, before);
    }
  }
}

void SlotTable::check() const {
  std::size_t listed = 0;
  std::size_t held = 0;
  std::size_t free = 0;
  std::size_t owned = 0;
  for (Slot slot = 0; slot < records_.size(); ++slot) {
    const Record& record = records_[slot];
    const bool needed = record.listed || record.holds != 0 || record.transfers != 0;
    invariant(needed == (record.state > SlotState::free), "a slot is vacant, free or needed");
    invariant(record.state != SlotState::arriving || record.transfers != 0,
              "an arriving block has a transfer");
    invariant(!record.slow || record.transfers != 0, "a slow slot has a transfer");
    if (record.listed) {
      invariant(find(record.id) == slot, "a listed block is found, and only once");
      const Slot parent = evictor_.parent(slot);
      invariant(parent == no_slot || records_[parent].listed, "a parent is listed");
      evictor_.check(slot, record.holds != 0 || record.slow);
    }
    listed += record.listed ? 1 : 0;
    held += record.holds != 0 ? 1 : 0;
    owned += record.state != SlotState::vacant ? 1 : 0;
    free += needed ? 0 : 1;
  }
  for (Slot slot : {free_, retired_, vacant_}) {
    for (; slot != no_slot; slot = static_cast<Slot>(records_[slot].id.key.low)) {
      --free;
    }
  }
  invariant(listed == listed_ && held == held_ && owned == owned_ && free == 0,
            "the counts of slots are right");
  invariant(records_.size() <= capacity_, "a tier stays inside its capacity");
}

}  // namespace tenure
