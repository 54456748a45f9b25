// Takes back a half-done step when its scope is left early, by return or by exception.
#pragma once

#include <utility>

namespace tenure {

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

}  // namespace tenure
