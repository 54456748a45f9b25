// A source's accounts: the physical bytes that it has out, and the driver calls that it has made.
//
// Shared with everything that the source hands out. Thread-safe and lock-free.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace tenure {

class Meter {
 public:
  explicit Meter(std::size_t capacity) noexcept : capacity_(capacity) {}

  std::size_t capacity() const noexcept { return capacity_.load(std::memory_order_relaxed); }
  std::size_t used() const noexcept { return used_.load(std::memory_order_relaxed); }

  // False, with nothing charged, if that would pass the capacity.
  bool try_charge(std::size_t bytes) noexcept {
    std::size_t before = used();
    while (bytes <= capacity() - before) {
      if (used_.compare_exchange_weak(before, before + bytes, std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  // For a source whose own supply has grown. The capacity never falls.
  void raise_capacity(std::size_t bytes) noexcept {
    std::size_t before = capacity();
    while (before < bytes && !capacity_.compare_exchange_weak(before, bytes)) {
    }
  }

  void refund(std::size_t bytes) noexcept { used_.fetch_sub(bytes, std::memory_order_relaxed); }

  // Calls that reserve, create, map, grant, unmap or release memory, whether or not they succeed.
  std::uint64_t driver_calls() const noexcept { return calls_.load(std::memory_order_relaxed); }

  // The time in those calls: measured on real memory, estimated on `sim`.
  std::chrono::nanoseconds driver_time() const noexcept {
    return std::chrono::nanoseconds(nanoseconds_.load(std::memory_order_relaxed));
  }

  void count_calls(std::uint64_t calls, std::chrono::nanoseconds time) noexcept {
    calls_.fetch_add(calls, std::memory_order_relaxed);
    nanoseconds_.fetch_add(time.count(), std::memory_order_relaxed);
  }

 private:
  std::atomic<std::size_t> capacity_;
  std::atomic<std::size_t> used_{0};
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<std::int64_t> nanoseconds_{0};
};

}  // namespace tenure
