#include "tenure/interrupt.hpp"

#include <utility>

namespace tenure {
namespace {

thread_local InterruptScope* innermost_scope = nullptr;

}  // namespace

const char* Interrupted::what() const noexcept {
  return "the wait was interrupted";
}

InterruptScope::InterruptScope(std::function<bool()> check) noexcept
    : check_(std::move(check)),
      outer_(std::exchange(innermost_scope, this)),
      exceptions_(check_ ? std::uncaught_exceptions() : 0) {}

InterruptScope::~InterruptScope() {
  innermost_scope = outer_;
}

bool interruptible() noexcept {
  const InterruptScope* const scope = innermost_scope;
  return scope != nullptr && scope->check_ && std::uncaught_exceptions() == scope->exceptions_;
}

void check_interrupt() {
  if (!interruptible()) {
    return;
  }
  InterruptScope& scope = *innermost_scope;
  const auto now = std::chrono::steady_clock::now();
  if (!scope.interrupted_ && now >= scope.due_) {
    // A check may be slow, so a call that ends within the interval never makes one.
    const bool first = scope.due_ == std::chrono::steady_clock::time_point();
    scope.due_ = now + interrupt_interval;
    const InterruptScope none;  // the check may use the library
    scope.interrupted_ = !first && scope.check_();
  }
  if (scope.interrupted_) {
    throw Interrupted();
  }
}

}  // namespace tenure
