#include "core/device.hpp"

#include <ostream>

#include "base/text.hpp"
#include "base/undo.hpp"
#include "core/device_wait.hpp"
#include "tenure/interrupt.hpp"

namespace tenure {
namespace {

Device& (*find_device)(int) = nullptr;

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

void wait_for_devices(Place place) {
  if (Device* device = device_of(place)) {
    const bool all = place.host_accessible() || device->has_peers();
    interruptibly::run([device, all] { all ? device->synchronize_all() : device->synchronize(); });
  }
}

void wait_out(Place place) noexcept {
  const InterruptScope none;
  const auto attempt = [&] { wait_for_devices(place); };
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
  if (event_) {
    interruptibly::synchronize(event_);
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
  if (Device* device = device_of(place)) {
    interruptibly::synchronize(*device, stream);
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
