// The budget of a tier in memory, where all block sizes overlay one allocation.
//
// Slot n of each size starts at n times that size, and no two slots that are owned overlap. Bytes
// are lost where two sizes meet, so each size is kept in few, long runs: it grows at its borders,
// and starts a new run only where a border would cost much younger blocks. A size that is alone
// takes its slots from 0 upwards. Not thread-safe.
#pragma once

#include "tiers/tier_budget.hpp"

namespace tenure {

class OverlayBudget final : public TierBudget {
 public:
  using TierBudget::TierBudget;

  void leave(Occupant& occupant) noexcept override;
  Grant grow(Occupant& taker) override;
  void check() const override;

 private:
  // Neighbouring slots of one size, in bytes.
  struct Run {
    std::size_t begin = 0;
    std::size_t end = 0;
    Occupant* owner = nullptr;
  };

  // A slot that the taker could get, and the age of the youngest block that this would cost.
  struct Candidate {
    Slot slot = no_slot;
    Age age = 0;
  };
  using Choice = std::optional<Candidate>;

  Slot find_unused(const Occupant& taker) const noexcept;
  Choice choose(Occupant& taker);
  Choice best_over(const Victim& victim, const Occupant& taker) const;
  Choice best_border(const Occupant& taker, Age most) const;
  void consider(Choice& best, const Occupant& taker, std::size_t slot, Age most) const;
  bool may_start_a_run() const noexcept;
  std::size_t largest_block() const noexcept;

  // The slots of all sizes that share a byte with this one.
  std::vector<Victim> overlapping(const Occupant& taker, std::size_t slot) const;

  std::size_t first_run_after(std::size_t offset) const noexcept;  // or the one that holds it
  void give(Occupant& taker, Slot slot);
  void take(const Victim& victim);

  std::vector<Run> runs_;  // in order; two that touch have different owners
};

}  // namespace tenure
