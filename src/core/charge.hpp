// Entries in a source's meter that keep themselves right.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <utility>

#include "tenure/meter.hpp"

namespace tenure {

// Bytes charged to a meter, and refunded on destruction. Not thread-safe.
class Charge {
 public:
  explicit Charge(std::shared_ptr<Meter> meter) noexcept : meter_(std::move(meter)) {}
  Charge(Charge&& other) noexcept
      : meter_(std::move(other.meter_)), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&&) = delete;

  ~Charge() {
    if (bytes_ != 0) {
      meter_->refund(bytes_);
    }
  }

  Meter& meter() const noexcept { return *meter_; }

  bool try_add(std::size_t bytes) noexcept {
    const bool fits = meter_->try_charge(bytes);
    bytes_ += fits ? bytes : 0;
    return fits;
  }

  void subtract(std::size_t bytes) noexcept {
    meter_->refund(bytes);
    bytes_ -= bytes;
  }

 private:
  std::shared_ptr<Meter> meter_;
  std::size_t bytes_ = 0;
};

// Counts its own lifetime as one driver call.
class DriverCall {
 public:
  explicit DriverCall(Meter& meter) noexcept : meter_(meter) {}
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;
  ~DriverCall() { meter_.count_calls(1, std::chrono::steady_clock::now() - start_); }

 private:
  Meter& meter_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tenure
