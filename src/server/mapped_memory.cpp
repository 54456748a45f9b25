#include "server/mapped_memory.hpp"

#include "base/undo.hpp"
#include "core/device.hpp"
#include "server/shared_memory.hpp"

namespace tenure::server {
namespace {

struct PinnedMapping {
  PinnedMapping(const UninheritedFile& file, Place near)
      : place(near),
        mapping(map_shared_memory(file)),
        pinning(device_of(place)->pin_on_demand(mapping.region(), mapping.size())) {}

  ~PinnedMapping() { wait_out(place); }

  const Place place;
  const Storage mapping;
  const std::unique_ptr<Pinning> pinning;
};

}  // namespace

MappedMemory::MappedMemory(UninheritedFile file, std::optional<int> pin_for)
    : file_(std::move(file)),
      plain_(map_shared_memory(file_)),
      pin_for_(pin_for),
      for_holds_(plain_) {}

const View& MappedMemory::for_holds() {
  const auto pin = [&] {
    const auto pinned = std::make_shared<PinnedMapping>(file_, Place{Kind::pinned, *pin_for_});
    const Region region{pinned->place, pinned->mapping.address(), pinned->mapping.size()};
    if (pinned->pinning->try_pin(region.address, region.size)) {
      for_holds_ = Storage(region, pinned);
    }
  };
  if (pin_for_) {
    std::call_once(pinned_once_, [&] { succeeds(pin); });
  }
  return for_holds_;
}

}  // namespace tenure::server
