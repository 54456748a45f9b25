#include "core/device.hpp"

#include <chrono>
#include <ostream>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "os/wait.hpp"
#include "tenure/interrupt.hpp"

namespace tenure {
namespace {

Device& (*find_device)(int) = nullptr;

// The driver's waits cannot be cancelled, so under an `InterruptScope` a long one is left to
// another thread. Most are shorter than it takes to start that.
template <typename Done>
bool may_wait_in_driver(Done done) {
  if (!interruptible()) {
    return true;
  }
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!done()) {
    if (std::chrono::steady_clock::now() >= end) {
      return false;
    }
  }
  return true;
}

}  // namespace

void provide_devices(Device& (*find)(int index)) noexcept {
  find_device = find;
}

Device* device_of(Place place) {
  return place.device_accessible() ? &find_device(place.index) : nullptr;
}

void wait_out(const Fence& fence, Place place) noexcept {
  const InterruptScope none;
  if (!succeeds([&] { fence.synchronize(); })) {
    succeeds([&] { device_of(place)->synchronize_all(); });
  }
}

void wait_for_devices(Place place, const std::vector<Fence>& last_uses) {
  if (Device* device = device_of(place)) {
    interruptibly::run([device, place, last_uses] {
      if (place.host_accessible()) {
        device->synchronize_all();
      } else if (!device->has_peers()) {
        device->synchronize();
      } else if (!device->synchronize_with_peers()) {
        for (const Fence& fence : last_uses) {
          fence.synchronize();
        }
      }
    });
  }
}

void wait_out(Place place, const std::vector<Fence>& last_uses) noexcept {
  const InterruptScope none;
  const auto attempt = [&] { wait_for_devices(place, last_uses); };
  if (!succeeds(attempt)) {
    succeeds(attempt);
  }
}

Fence Fence::record(Place place, Stream stream) {
  Device* device = device_of(place);
  return device != nullptr ? device->record(stream) : Fence();
}

bool Fence::passed() const {
  return !event_ || event_->passed();
}

void Fence::synchronize() const {
  if (!event_) {
    return;
  }
  if (may_wait_in_driver([&] { return event_->passed(); })) {
    event_->synchronize();
  } else {
    interruptibly::run([event = event_] { event->synchronize(); });
  }
}

void Fence::hold(Place place, Stream stream) const {
  if (event_ && place.device_accessible()) {
    event_->hold(place, stream);
  } else {
    const InterruptScope none;  // allocators hold streams under their locks
    synchronize();              // work on such a place is done by the host
  }
}

void synchronize(Place place, Stream stream) {
  Device* device = device_of(place);
  if (device == nullptr) {
    return;
  }
  if (may_wait_in_driver([&] { return device->is_idle(stream).value_or(true); })) {
    device->synchronize(stream);  // which refuses a capturing one
  } else {
    // Through a fence, since the stream may be per-thread, or be destroyed after an interrupt.
    interruptibly::run([fence = device->record(stream)] { fence.synchronize(); });
  }
}

void synchronize(Place place) {
  if (Device* device = device_of(place)) {
    interruptibly::run([device] { device->synchronize(); });
  }
}

bool is_capturing(Place place, Stream stream) {
  Device* device = device_of(place);
  return device != nullptr && !device->is_default(stream) && device->is_capturing(stream);
}

std::ostream& operator<<(std::ostream& out, Stream stream) {
  return out << "stream " << to_hex(stream.handle);
}

}  // namespace tenure
