// State that a forked child must not share: the child makes its own, and never touches the copy
// that it inherited, whatever the parent's threads were doing to it. So that state may hold plain
// mutexes, which fork does not wait for. Thread-safe and lock-free; the state is never destroyed.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "os/lock.hpp"

namespace tenure {

template <typename State>
State& per_process() {
  struct Generation {
    State state;
    std::uint32_t depth = fork_depth();
    Generation* inherited = nullptr;  // kept within reach, or leak checkers would report it
  };
  static std::atomic<Generation*> newest{nullptr};

  Generation* known = newest.load(std::memory_order_acquire);
  if (known == nullptr || known->depth != fork_depth()) {
    auto fresh = std::make_unique<Generation>();
    fresh->inherited = known;
    if (newest.compare_exchange_strong(known, fresh.get(), std::memory_order_acq_rel)) {
      known = fresh.release();
    }
  }
  return known->state;
}

}  // namespace tenure
