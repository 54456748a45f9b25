// A transfer as an engine sees it, and how its end gets back to the thread that waits.
#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "tenure/descriptor.hpp"
#include "tenure/error.hpp"

namespace tenure::remote {

using Clock = std::chrono::steady_clock;

// Any wait can be asked for, and none overflows the clock.
inline Clock::time_point time_after(std::chrono::milliseconds wait) {
  constexpr std::chrono::milliseconds longest = std::chrono::hours(24 * 365 * 10);
  return Clock::now() + std::clamp(wait, std::chrono::milliseconds(0), longest);
}

// An error as a value, which threads and peers can pass on.
struct Fault {
  ErrorCode code = ErrorCode::transport;
  std::string message;
};

using Outcome = std::optional<Fault>;  // empty for success

template <typename Action>
Outcome attempt(const Action& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return Fault{error.code(), error.what()};
  } catch (const std::bad_alloc&) {
    return Fault{ErrorCode::allocation_failed, "out of memory"};
  } catch (const std::exception& error) {
    return Fault{ErrorCode::transport, error.what()};
  }
}

inline void throw_if_failed(const Outcome& outcome) {
  if (outcome) {
    throw Error(outcome->code, outcome->message);
  }
}

// Whoever waits for it is answered, also if it is dropped.
class Promise {
 public:
  Promise() = default;
  Promise(const Promise&) = delete;
  Promise& operator=(const Promise&) = delete;

  // The message is short enough to need no heap.
  ~Promise() { keep(Fault{ErrorCode::transport, "agent closed"}); }

  std::shared_future<Outcome> future() { return promise_.get_future(); }

  // Only the first call counts.
  void keep(Outcome outcome) noexcept {
    if (!std::exchange(kept_, true)) {
      promise_.set_value(std::move(outcome));
    }
  }

 private:
  std::promise<Outcome> promise_;
  bool kept_ = false;
};

enum class Direction : std::uint8_t { read = 0, write = 1 };  // as in NIXL

// The remote range has the size of the local one, which is not 0.
struct Leg {
  Region local;
  MemoryType memory_type = MemoryType::dram;
  std::uint64_t device_id = 0;
  Address address = 0;
  std::uint64_t generation = 0;
};

// The engine ends or destroys it only when nothing can touch the local memory any more.
struct Job {
  void end(Outcome outcome) {
    if (outcome) {
      outcome->message =
          "cannot " + std::string(verb()) + " " + quote(peer) + ": " + outcome->message;
    }
    promise.keep(std::move(outcome));
  }

  Fault lateness() const {
    return {ErrorCode::transport,
            "the deadline of " + std::to_string(timeout.count()) + " ms passed"};
  }

  const char* verb() const noexcept {
    return legs.empty() ? "reach" : direction == Direction::read ? "read from" : "write to";
  }

  Direction direction = Direction::read;
  std::string peer;
  std::vector<Leg> legs;
  std::optional<std::string> notification;
  std::chrono::milliseconds timeout{};
  Clock::time_point deadline;
  Promise promise;
};

}  // namespace tenure::remote
