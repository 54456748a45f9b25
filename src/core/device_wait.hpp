// Waits for a device that an `InterruptScope` can end. The driver's own waits cannot be cancelled,
// so under a check a long one is left to another thread.
#pragma once

#include <chrono>
#include <memory>

#include "core/device.hpp"
#include "os/wait.hpp"

namespace tenure::interruptibly {

// Most waits are shorter than it takes to start a thread.
template <typename Done>
bool is_done_soon(Done done) {
  const Clock::time_point end = Clock::now() + std::chrono::microseconds(100);
  while (!done()) {
    if (Clock::now() >= end) {
      return false;
    }
  }
  return true;
}

inline void synchronize(const std::shared_ptr<const Event>& event) {
  if (!interruptible() || is_done_soon([&] { return event->passed(); })) {
    event->synchronize();
  } else {
    run([event] { event->synchronize(); });
  }
}

// Through a fence, since the stream may be this thread's own, or be destroyed after an interrupt.
inline void synchronize(Device& device, Stream stream) {
  if (!interruptible() || is_done_soon([&] { return device.is_idle(stream).value_or(true); })) {
    device.synchronize(stream);  // which refuses a capturing one
  } else {
    run([fence = device.record(stream)] { fence.synchronize(); });
  }
}

}  // namespace tenure::interruptibly
