#include "tiers/evictor.hpp"

#include <algorithm>
#include <bit>

#include "base/invariant.hpp"

namespace tenure {
namespace {

// Insertions are what ages a block. A use moves the clock just enough to keep the order.
constexpr int insertion_shift = 16;

constexpr std::uint64_t late_age = 192;  // in epochs
constexpr int widely_shared_uses = 16;   // as of a system prompt

// A tier turns over in 16 to 32 epochs, unless it is tiny.
int epoch_shift_for(std::size_t capacity) noexcept {
  return insertion_shift + std::max(static_cast<int>(std::bit_width(capacity)) - 5, 5);
}

std::uint8_t one_more(std::uint8_t count) noexcept {
  return static_cast<std::uint8_t>(std::min(count + 1, 255));
}

}  // namespace

Evictor::Evictor(Eviction eviction, std::size_t capacity, const TierClock& clock)
    : clock_(clock),
      capacity_(capacity),
      filled_(capacity),
      epoch_shift_(epoch_shift_for(capacity)),
      model_(eviction == Eviction::adaptive && capacity != 0 ? std::make_unique<ReuseModel>()
                                                             : nullptr) {}

void Evictor::fill_at(std::size_t count) {
  filled_ = std::max<std::size_t>(count, 1);
  // Small tiers need to remember many times their size, and can afford to.
  const std::size_t ghosts = std::max(count, std::min<std::size_t>(32 * count, 1 << 19));
  if (model_ && (ghosts_.size() == 0 || ghosts > 2 * ghosts_.size())) {
    ghosts_.resize(ghosts);
  }
}

void Evictor::reserve(std::size_t count) {
  filled_ = std::max(filled_, count);
  if (count == capacity_) {
    fill_at(count);
  }
  leaves_.reserve(count);
  nodes_.reserve(count);
  nodes_.resize(count);
}

// The first feature: a sequence's last block, new or not; a new block, of a new sequence or added
// to one; or a block that was used 2, 3 to 4, 5 to 8, 9 to 16, 17 to 32, or more times.
std::uint8_t Evictor::kind_of(const Node& node) noexcept {
  if (!node.followed) {
    return ReuseModel::kind_of(node.uses > 1 ? 1 : 0, 0, 0);
  }
  if (node.uses == 1) {
    return ReuseModel::kind_of(node.continues ? 3 : 2, node.novelty,
                               node.continues && node.came_late ? 1 : 0);
  }
  const int popularity = std::min(static_cast<int>(std::bit_width(node.uses - 1U)), 6);
  return ReuseModel::kind_of(3 + popularity, node.novelty, node.came_late ? 1 : 0);
}

void Evictor::tick(std::uint64_t ticks) noexcept {
  now_ += ticks;
  if (model_ && now_ >> epoch_shift_ != model_->epoch() &&
      model_->advance(static_cast<double>(filled_))) {
    leaves_.rank_again([&](Slot slot) { return rank(slot); });
  }
}

void Evictor::stamp(Slot slot) noexcept {
  Node& node = nodes_[slot];
  node.stamp = now_;
  node.used_at = clock_.now();
  node.orphaned = false;
  if (model_) {
    model_->enter(node.kind);
  }
}

void Evictor::insert(Slot slot, std::uint64_t hash, Slot parent) noexcept {
  tick(std::uint64_t{1} << insertion_shift);
  Node& node = nodes_[slot];
  node = {.uses = 1};
  if (Ghosts::Ghost* ghost = ghosts_.find(hash)) {
    const auto age = static_cast<std::uint32_t>(model_->epoch() - ghost->epoch);
    model_->reuse(ghost->kind, model_->epoch() - age);
    node.came_late = age >= late_age;
    node.uses = one_more(std::exchange(ghost->uses, 0));
  }
  if (parent != no_slot) {
    const Node& before = nodes_[parent];
    node.novelty = before.novelty;
    node.continues = before.uses > 1 ? before.uses < widely_shared_uses : before.continues;
    node.came_late = node.uses == 1 ? before.came_late : node.came_late;
    link(slot, parent);
  }
  if (const Expected& expected = expected_[hash % expected_.size()];
      expected.fingerprint == static_cast<std::uint32_t>(hash >> 32)) {
    node.novelty = expected.novelty;
  }
  node.kind = kind_of(node);
  stamp(slot);
  offer(slot);
}

void Evictor::use(Slot slot, Novelty novelty) noexcept {
  tick(1);
  Node& node = nodes_[slot];
  const std::uint8_t earlier = node.kind;
  if (model_) {
    model_->reuse(node.kind, epoch_of(node));
    node.uses = one_more(node.uses);
    node.novelty = novelty;
    node.came_late = model_->epoch() - epoch_of(node) >= late_age;
    node.kind = kind_of(node);
  }
  stamp(slot);
  if (node.kind != earlier) {
    offer(slot);
  }
}

void Evictor::refresh(Slot slot) noexcept {
  const Node& node = nodes_[slot];
  if (model_ && model_->epoch() > epoch_of(node) + 1) {
    use(slot, node.novelty);
    return;
  }
  tick(1);
  if (model_) {
    model_->withdraw(node.kind, epoch_of(node));
  }
  stamp(slot);
}

void Evictor::link(Slot slot, Slot parent) noexcept {
  Node& node = nodes_[slot];
  for (Slot above = parent; above != no_slot; above = nodes_[above].parent) {
    if (above == slot) {
      return;
    }
    if (node.child == no_slot) {
      break;
    }
  }
  Node& before = nodes_[parent];
  node.parent = parent;
  node.next = before.child;
  if (node.next != no_slot) {
    nodes_[node.next].previous = slot;
  }
  before.child = slot;
  leaves_.erase(parent);
  if (!before.followed && model_) {
    before.followed = true;
    model_->withdraw(before.kind, epoch_of(before));
    before.kind = kind_of(before);
    stamp(parent);
  }
}

void Evictor::detach(Slot slot) noexcept {
  Node& node = nodes_[slot];
  (node.previous != no_slot ? nodes_[node.previous].next : nodes_[node.parent].child) = node.next;
  if (node.next != no_slot) {
    nodes_[node.next].previous = node.previous;
  }
  node.parent = node.next = node.previous = no_slot;
}

// Skipping what is orphaned already keeps the removal of a whole sequence linear.
void Evictor::orphan_below(Slot top) noexcept {
  for (Slot at = nodes_[top].child; at != no_slot;) {
    const bool descends = !nodes_[at].orphaned && nodes_[at].child != no_slot;
    nodes_[at].orphaned = true;
    offer(at);
    if (descends) {
      at = nodes_[at].child;
      continue;
    }
    while (at != top && nodes_[at].next == no_slot) {
      at = nodes_[at].parent;
    }
    at = at != top ? nodes_[at].next : no_slot;
  }
}

void Evictor::remove(Slot slot, std::uint64_t hash) noexcept {
  const Node& node = nodes_[slot];
  ghosts_.add(
      hash,
      {.epoch = static_cast<std::uint32_t>(epoch_of(node)), .kind = node.kind, .uses = node.uses});
  leaves_.erase(slot);
  orphan_below(slot);
  while (node.child != no_slot) {
    detach(node.child);
  }
  if (const Slot parent = node.parent; parent != no_slot) {
    detach(slot);
    offer(parent);
  }
}

void Evictor::check(Slot slot, bool held) const {
  const Node& node = nodes_[slot];
  if (node.child != no_slot) {
    invariant(nodes_[node.child].parent == slot, "a child knows its parent");
    invariant(!leaves_.contains(slot), "only leaves wait for eviction");
  } else if (leaves_.contains(slot)) {
    invariant(leaves_.rank(slot) <= rank(slot), "a leaf's place in the heap is not too late");
  } else {
    invariant(held, "a leaf that is not held can be evicted");
  }
  if (node.parent != no_slot) {
    invariant(
        (node.previous != no_slot ? nodes_[node.previous].next : nodes_[node.parent].child) == slot,
        "a block is among its parent's children");
  }
}

}  // namespace tenure
