// What the block sizes of one store have in common, apart from their tiers. Its mutex is the
// store's one mutex, so a size can take room from another on the spot.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <vector>

#include "core/fork_guard.hpp"
#include "tiers/store/event_queues.hpp"

namespace tenure::store {

class StallDetector;

struct CommonState {
  // A forked child must not touch the store, whose threads and files are the parent's.
  void require_own_process() const {
    if (fork_guard.inherited()) [[unlikely]] {
      throw Error(ErrorCode::not_accessible,
                  "this block store belongs to the parent process: open a new one after fork");
    }
  }

  ForkGuard fork_guard{false};
  std::mutex mutex;
  std::condition_variable changed;
  std::size_t waiters = 0;

  // What the user has interrupted since the last put. It decides how long closing waits.
  struct Interrupts {
    bool any_wait = false;
    bool exit_flush = false;
  } interrupts;

  std::vector<StallDetector*> stall_detectors;  // one for each size
  std::multiset<Key> clearing;                  // the namespaces that are being cleared
  EventQueues events;
};

inline Error closed_store_error() {
  return {ErrorCode::invalid_argument, "the block store is closed"};
}

inline Error foreign_draft_error() {
  return {ErrorCode::invalid_argument, "the draft is empty, or another store's"};
}

}  // namespace tenure::store
