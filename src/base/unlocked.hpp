// Giving up a lock for one step.
#pragma once

#include "base/undo.hpp"

namespace tenure {

// Runs `action` without the guard's lock, and takes that again even if it throws.
template <typename Guard, typename Action>
auto unlocked(Guard& guard, Action action) {
  guard.unlock();
  const Undo relock([&] { guard.lock(); });
  return action();
}

}  // namespace tenure
