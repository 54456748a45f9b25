// Finds the local tiers that have stopped making progress, and frees the other tiers from them.
//
// It has no thread: callers run it while they wait. A stalled tier's writes go back to the backlog
// and let go of their sources. The slots that wait for its loads are marked slow, so that eviction
// passes them over. Needs the store's mutex.
#pragma once

#include "tiers/store/completions.hpp"
#include "tiers/store/monitor.hpp"

namespace tenure::store {

class StallDetector {
 public:
  StallDetector(TierStack& tiers, Reclaimer& reclaimer, WriteBacklog& backlog,
                Completions& completions, Monitor& monitor)
      : tiers_(tiers),
        reclaimer_(reclaimer),
        backlog_(backlog),
        completions_(completions),
        monitor_(monitor) {}

  // Returns whether it found a new stall, after which a waiting caller should look again. It covers
  // all block sizes, since a caller may be waiting for the room that another size has.
  bool detect() noexcept;

  // For a tier whose slots are all held or slow: cancels the latest prefetch into one of them, and
  // the copies that were to follow it. Returns false if there is none.
  bool cancel_a_prefetch(TierState& tier) noexcept;

 private:
  bool detect_own() noexcept;
  void shed_writes(TierState& tier) noexcept;
  void propagate_slow_marks() noexcept;

  TierStack& tiers_;
  Reclaimer& reclaimer_;
  WriteBacklog& backlog_;
  Completions& completions_;
  Monitor& monitor_;
};

}  // namespace tenure::store
