#include "tiers/tier_budget.hpp"

#include <algorithm>

#include "base/invariant.hpp"

namespace tenure {

std::size_t TierBudget::owned_bytes() const noexcept {
  std::size_t bytes = 0;
  for (const Occupant* occupant : occupants_) {
    bytes += occupant->slots() * occupant->block_size;
  }
  return bytes;
}

std::optional<TierBudget::Victim> TierBudget::oldest_victim(const Occupant* except) const noexcept {
  std::optional<Victim> oldest;
  for (Occupant* owner : occupants_) {
    const Slot slot = owner != except ? owner->victim() : no_slot;
    const std::optional<Age> age = slot != no_slot ? owner->age(slot) : std::nullopt;
    if (age && (!oldest || *age > oldest->age)) {
      oldest = {owner, slot, *age};
    }
  }
  return oldest;
}

// Two busy sizes must not trade the same room back and forth. So there is a margin, and since the
// ages of one size's victims vary widely, it is on their peak over about one turnover of its slots.
std::optional<Age> TierBudget::threshold(Occupant& taker) noexcept {
  const Slot slot = taker.victim();
  const std::optional<Age> age = slot != no_slot ? taker.age(slot) : std::nullopt;
  if (!age || *age >= orphan_age) {
    return age ? std::optional(*age + 1) : std::nullopt;
  }
  const auto now = static_cast<double>(*age);
  double& peak = taker.peak_age_;
  peak = std::max(now, peak - peak / static_cast<double>(taker.slots() + 1));
  return static_cast<Age>(1.25 * std::min(peak, 16 * now));  // a peak from an idle time misleads
}

// Only the first victim is compared, or a large block would leave small ones evicted for nothing.
TierBudget::Grant TierBudget::grow(Occupant& taker) {
  const std::size_t room = taker.may_grow() ? size_ : std::min(size_, owned_bytes());
  for (bool is_first = true; owned_bytes() + taker.block_size > room; is_first = false) {
    const std::optional<Victim> victim = oldest_victim(&taker);
    if (!victim || (is_first && victim->age < threshold(taker).value_or(0))) {
      return Grant::refused;
    }
    if (victim->owner->is_busy(victim->slot)) {
      return Grant::busy;
    }
    victim->owner->surrender(victim->slot);
  }
  taker.admit(taker.vacant_slot());
  return Grant::admitted;
}

void TierBudget::trim() {
  for (std::optional<Victim> victim; owned_bytes() > size_ && (victim = oldest_victim(nullptr));) {
    victim->owner->surrender(victim->slot);
  }
}

void TierBudget::check() const {
  invariant(owned_bytes() <= size_, "all block sizes together fit their tier");
}

}  // namespace tenure
