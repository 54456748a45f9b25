// Queues of device work, and points in them.
#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <utility>

#include "tenure/place.hpp"

namespace tenure {

// A raw handle: a `cudaStream_t`, or any number where no device can reach the memory. 0 is the
// default stream of the device that the memory belongs to.
struct Stream {
  std::uint64_t handle = 0;

  static Stream from_pointer(const void* pointer) noexcept {
    return {reinterpret_cast<std::uintptr_t>(pointer)};
  }

  friend auto operator<=>(const Stream&, const Stream&) = default;
};

class Event;

// The point that a stream's work had reached. It stays valid after the stream is destroyed.
// Copies share it, and it is thread-safe. A fence that was never recorded has passed.
class TENURE_API Fence {
 public:
  Fence() = default;
  explicit Fence(std::shared_ptr<const Event> event) noexcept : event_(std::move(event)) {}

  // Where no device can reach the place, no work is ever queued, and the fence has passed.
  static Fence record(Place place, Stream stream);

  bool recorded() const noexcept { return event_ != nullptr; }
  bool passed() const;

  // The host waits.
  void synchronize() const;

  // Later work on the stream waits, and the host does not.
  void hold(Place place, Stream stream) const;

 private:
  std::shared_ptr<const Event> event_;
};

// The host waits for the work on one stream, or for all work on the place's device.
TENURE_API void synchronize(Place place, Stream stream);
TENURE_API void synchronize(Place place);

// Whether the stream's work goes into a graph. No other stream can then be ordered with it.
TENURE_API bool is_capturing(Place place, Stream stream);

TENURE_API std::ostream& operator<<(std::ostream& out, Stream stream);

}  // namespace tenure
