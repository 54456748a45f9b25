// Ends a wait early, as on Ctrl-C.
//
// While a thread has an `InterruptScope`, the library's waits on that thread call its check every
// 50 ms or so, with no lock held. Once the check says true, the call throws `Interrupted`, and
// leaves what any other failure would. Freeing memory is never interrupted, since it must outlast
// the work that uses it. A thread with no scope waits as if none of this existed.
#pragma once

#include <chrono>
#include <exception>
#include <functional>

#include "tenure/export.h"

namespace tenure {

inline constexpr std::chrono::milliseconds interrupt_interval{50};

// Not an `Error`, so that code which handles a failed disk or server lets it pass.
class TENURE_API Interrupted : public std::exception {
 public:
  const char* what() const noexcept override;
};

// For a wait of your own. Throws `Interrupted` if this thread's check says so, or has said so.
TENURE_API void check_interrupt();

// Whether `check_interrupt` can throw here.
TENURE_API bool interruptible() noexcept;

// Scopes nest, and only the innermost counts. One with no check makes its waits uninterruptible.
class TENURE_API InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> check = {}) noexcept;
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void check_interrupt();
  friend bool interruptible() noexcept;

  std::function<bool()> check_;
  InterruptScope* outer_;
  int exceptions_;  // in flight when it began: with more, the caller is cleaning up
  bool interrupted_ = false;
  std::chrono::steady_clock::time_point due_{};
};

}  // namespace tenure
