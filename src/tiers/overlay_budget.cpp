#include "tiers/overlay_budget.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/invariant.hpp"

namespace tenure {

void OverlayBudget::leave(Occupant& occupant) noexcept {
  std::erase_if(runs_, [&](const Run& run) { return run.owner == &occupant; });
  TierBudget::leave(occupant);
}

TierBudget::Grant OverlayBudget::grow(Occupant& taker) {
  Slot slot = find_unused(taker);
  if (slot == no_slot) {
    const Choice choice = is_shared() ? choose(taker) : std::nullopt;
    if (!choice) {
      return Grant::refused;
    }
    slot = choice->slot;
    const std::vector<Victim> victims = overlapping(taker, slot);
    if (std::ranges::any_of(victims, [](auto& one) { return one.owner->is_busy(one.slot); })) {
      return Grant::busy;
    }
    for (const Victim& victim : victims) {
      take(victim);
    }
  }
  give(taker, slot);
  return Grant::admitted;
}

// Beside one of the taker's runs, or else in the largest gap, as far from other sizes as it can be.
Slot OverlayBudget::find_unused(const Occupant& taker) const noexcept {
  const std::size_t unit = taker.block_size;
  std::size_t largest = 0;
  std::size_t start = no_slot;
  for (std::size_t i = 0; i <= runs_.size(); ++i) {
    const Run* const left = i != 0 ? &runs_[i - 1] : nullptr;
    const Run* const right = i != runs_.size() ? &runs_[i] : nullptr;
    const std::size_t first = divide_up(left != nullptr ? left->end : 0, unit);
    const std::size_t end =
        std::min((right != nullptr ? right->begin : size()) / unit, taker.reach());
    if (first >= end) {
      continue;
    }
    if (left != nullptr && left->owner == &taker) {
      return static_cast<Slot>(first);
    }
    if (right != nullptr && right->owner == &taker) {
      return static_cast<Slot>(end - 1);
    }
    if (end - first > largest) {
      largest = end - first;
      const std::size_t middle = (first + end) / 2 * unit / largest_block() * largest_block();
      start = left == nullptr ? first : right == nullptr ? end - 1 : std::max(first, middle / unit);
    }
  }
  return static_cast<Slot>(start);
}

OverlayBudget::Choice OverlayBudget::choose(Occupant& taker) {
  const std::optional<Age> least = threshold(taker);
  const std::optional<Victim> victim = oldest_victim(&taker);
  if (least && (!victim || victim->age < *least)) {
    return std::nullopt;
  }
  const Age most = victim ? victim->age : free_age;
  Choice best = best_border(taker, most);
  if (const Choice fresh = victim ? best_over(*victim, taker) : std::nullopt) {
    if (!best || (2 * fresh->age >= 3 * best->age && may_start_a_run())) {
      return fresh;
    }
    // Young blocks at a border go only for a size that is starved. Orphans are no sign of that,
    // since moving a border makes them.
    const bool is_starved = !least || (victim->age != orphan_age && victim->age / 4 >= *least);
    return is_starved || best->age >= *least ? best : std::nullopt;
  }
  // A victim beside a held slot, or past the taker's last, would hide those behind it for ever.
  if (victim && taker.reach() == size() / taker.block_size &&
      !victim->owner->is_busy(victim->slot)) {
    take(*victim);
  }
  if (least) {
    return best && best->age >= *least ? best : std::nullopt;
  }
  const bool has_border = best.has_value();
  for (std::size_t slot = 0; !has_border && slot < taker.reach(); ++slot) {
    consider(best, taker, slot, most);
  }
  return best;
}

OverlayBudget::Choice OverlayBudget::best_over(const Victim& victim, const Occupant& taker) const {
  const std::size_t begin = victim.slot * victim.owner->block_size;
  const std::size_t slot = begin / taker.block_size;
  Choice best;
  consider(best, taker, slot, victim.age);
  if ((slot + 1) * taker.block_size < begin + victim.owner->block_size) {
    consider(best, taker, slot + 1, victim.age);
  }
  return best;
}

OverlayBudget::Choice OverlayBudget::best_border(const Occupant& taker, Age most) const {
  Choice best;
  for (const Run& run : runs_) {
    if (run.owner == &taker && (!best || best->age < most)) {
      consider(best, taker, run.end / taker.block_size, most);
      if (run.begin != 0) {
        consider(best, taker, run.begin / taker.block_size - 1, most);
      }
    }
  }
  return best;
}

// The first blocks of a sequence are its oldest, and take the rest with them. So no slot counts as
// older than `most`, the age of the next victim, and one that ends no sequence counts half.
void OverlayBudget::consider(Choice& best, const Occupant& taker, std::size_t slot,
                             Age most) const {
  if (slot >= taker.reach()) {
    return;
  }
  Age youngest = most;
  bool ends_a_sequence = false;
  for (const Victim& one : overlapping(taker, slot)) {
    const std::optional<Age> age = one.owner->age(one.slot);
    if (one.owner == &taker || !age) {
      return;
    }
    youngest = std::min(youngest, *age);
    ends_a_sequence = ends_a_sequence || *age >= orphan_age || !one.owner->is_followed(one.slot);
  }
  youngest /= ends_a_sequence ? 1 : 2;
  if (!best || youngest > best->age) {
    best = {static_cast<Slot>(slot), youngest};
  }
}

// It is asked only in a full tier, where the bytes that nobody owns are those lost at the borders.
bool OverlayBudget::may_start_a_run() const noexcept {
  constexpr std::size_t run_limit = 64;  // each is looked at whenever a slot changes hands
  return runs_.size() < 2 * occupants().size() ||
         (runs_.size() < run_limit && size() - owned_bytes() <= size() / 16);
}

std::size_t OverlayBudget::largest_block() const noexcept {
  return std::ranges::max(occupants(), {}, &Occupant::block_size)->block_size;
}

std::vector<TierBudget::Victim> OverlayBudget::overlapping(const Occupant& taker,
                                                           std::size_t slot) const {
  const std::size_t begin = slot * taker.block_size;
  const std::size_t end = begin + taker.block_size;
  std::vector<Victim> found;
  for (std::size_t i = first_run_after(begin); i < runs_.size() && runs_[i].begin < end; ++i) {
    const Run& run = runs_[i];
    const std::size_t unit = run.owner->block_size;
    for (std::size_t at = std::max(begin, run.begin) / unit; at * unit < std::min(end, run.end);) {
      found.push_back({run.owner, static_cast<Slot>(at++)});
    }
  }
  return found;
}

std::size_t OverlayBudget::first_run_after(std::size_t offset) const noexcept {
  return static_cast<std::size_t>(std::ranges::upper_bound(runs_, offset, {}, &Run::end) -
                                  runs_.begin());
}

void OverlayBudget::give(Occupant& taker, Slot slot) {
  runs_.reserve(runs_.size() + 1);
  taker.admit(slot);
  Run run{slot * taker.block_size, (slot + std::size_t{1}) * taker.block_size, &taker};
  auto at = runs_.begin() + static_cast<std::ptrdiff_t>(first_run_after(run.begin));
  if (at != runs_.end() && at->owner == &taker && at->begin == run.end) {
    run.end = at->end;
    at = runs_.erase(at);
  }
  if (at != runs_.begin() && at[-1].owner == &taker && at[-1].end == run.begin) {
    at[-1].end = run.end;
  } else {
    runs_.insert(at, run);
  }
}

void OverlayBudget::take(const Victim& victim) {
  runs_.reserve(runs_.size() + 1);
  victim.owner->surrender(victim.slot);
  const std::size_t begin = victim.slot * victim.owner->block_size;
  auto at = runs_.begin() + static_cast<std::ptrdiff_t>(first_run_after(begin));
  const Run rest{begin + victim.owner->block_size, at->end, victim.owner};
  at->end = begin;
  at = at->begin == at->end ? runs_.erase(at) : at + 1;
  if (rest.begin != rest.end) {
    runs_.insert(at, rest);
  }
}

void OverlayBudget::check() const {
  std::size_t end = 0;
  std::size_t bytes = 0;
  for (const Run& run : runs_) {
    const std::size_t unit = run.owner->block_size;
    invariant(end <= run.begin && run.begin < run.end, "the runs of a tier are apart");
    invariant(run.begin % unit == 0 && run.end % unit == 0, "a run has whole slots");
    end = run.end;
    bytes += run.end - run.begin;
  }
  invariant(end <= size() && bytes == owned_bytes(), "the runs are the slots that are owned");
}

}  // namespace tenure
