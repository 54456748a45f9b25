// As it loads, UCX takes over SIGHUP and the signals of crashes. They are the program's, so
// whatever may load UCX runs while one of these lives, which then puts the handlers back.
#pragma once

#include <array>
#include <csignal>
#include <mutex>

namespace tenure::remote {

class KeptSignals {
 public:
  KeptSignals() noexcept {
    for (Kept& kept : kept_) {
      ::sigaction(kept.signal, nullptr, &kept.action);
    }
    ::sigaltstack(nullptr, &stack_);
  }

  KeptSignals(const KeptSignals&) = delete;
  KeptSignals& operator=(const KeptSignals&) = delete;

  ~KeptSignals() {
    for (const Kept& kept : kept_) {
      ::sigaction(kept.signal, &kept.action, nullptr);
    }
    ::sigaltstack(&stack_, nullptr);
  }

 private:
  struct Kept {
    int signal;
    struct sigaction action {};
  };

  // Otherwise a second agent that starts meanwhile would keep UCX's handlers, and put them back.
  static inline std::mutex one_at_a_time;

  std::lock_guard<std::mutex> guard_{one_at_a_time};
  std::array<Kept, 5> kept_{{{SIGHUP}, {SIGILL}, {SIGBUS}, {SIGFPE}, {SIGSEGV}}};
  stack_t stack_{};
};

}  // namespace tenure::remote
