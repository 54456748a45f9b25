// Durability: `flush`, and the other waits until the external tiers have caught up.
//
// Each waits for the jobs up to its own ticket, so later puts cannot keep it waiting, and gives up
// on a local tier that makes no progress. Every lost write is reported by a flush that returns to
// its caller. Needs the store's mutex.
#pragma once

#include "tiers/store/call.hpp"

namespace tenure::store {

class Flusher {
 public:
  Flusher(TierStack& tiers, Reclaimer& reclaimer, WriteBacklog& backlog, PresenceChecks& checks,
          Monitor& monitor)
      : tiers_(tiers),
        reclaimer_(reclaimer),
        backlog_(backlog),
        checks_(checks),
        monitor_(monitor),
        reported_(tiers) {}

  // As `BlockStore` describes it.
  void flush(Call& call);

  // Waits until a local tier has carried out the erasures up to the ticket, or throws.
  void await_erasures(Call& call, TierState& tier, std::uint64_t ticket);

  // Runs a call of the backend on a worker, and waits for it.
  void sync(Call& call, TierState& tier, std::function<void(TierBackend&)> function);

  // Whether there have been jobs that no flush has reported on.
  bool has_unreported_jobs() const noexcept { return reported_ticket_ != tiers_.last_ticket(); }

  void note_exit() noexcept { exiting_ = true; }

 private:
  // Which of a tier's jobs to look for.
  enum class Scope {
    all,
    dirty,           // not the loads, nor the deferred writes that only refill a tier
    dirty_in_reach,  // nor those that wait for their block to be loaded
  };

  // What a flush reports of one tier.
  struct Report {
    std::size_t failures = 0;
    bool size_limit = false;
  };

  bool is_pending(const TierState& tier, std::uint64_t ticket, Scope scope) noexcept;
  Duration time_limit(const TierState& tier) const noexcept;
  bool is_stuck(TierState& tier) noexcept;
  void drain(Call& call, TierState& tier, std::uint64_t ticket, const std::string& what);
  void flush_tier(Call& call, TierState& tier, std::uint64_t ticket, Report& report);

  TierStack& tiers_;
  Reclaimer& reclaimer_;
  WriteBacklog& backlog_;
  PresenceChecks& checks_;
  Monitor& monitor_;
  PerTier<std::size_t> reported_;  // how many of a tier's `failures` a flush has thrown for
  std::uint64_t reported_ticket_ = 0;
  bool exiting_ = false;
};

}  // namespace tenure::store
