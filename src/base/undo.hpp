// Cleaning up when a step fails.
#pragma once

#include <utility>

namespace tenure {

// Takes back a half-done step when its scope is left early, by return or by exception.
template <typename Action>
class Undo {
 public:
  explicit Undo(Action action) noexcept : action_(std::move(action)) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;

  ~Undo() {
    if (armed_) {
      action_();
    }
  }

  void dismiss() noexcept { armed_ = false; }

 private:
  Action action_;
  bool armed_ = true;
};

// For code that must not throw, and has another way to go if `action` does. After a failure, do not
// read a struct that `action` assigns a call's result to: g++ 12 drops the store before that one.
template <typename Action>
bool succeeds(const Action& action) noexcept {
  try {
    action();
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace tenure
