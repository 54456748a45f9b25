// What the driver has at a device address, whichever allocator put it there. These need a current
// context, and are thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "storage/cuda/driver.hpp"
#include "tenure/size.hpp"

namespace tenure::adapters {

// One plain allocation, or one mapping of one physical handle. The driver never reuses either id.
struct DriverMapping {
  Address address = 0;
  std::uint64_t size = 0;
  std::uint64_t buffer_id = 0;
  std::uint64_t physical_id = 0;

  bool operator==(const DriverMapping&) const = default;
};

std::optional<DriverMapping> mapping_at(const cuda::Driver& driver, Address address);

// 0 if the driver does not know the address, or is older than the attribute.
std::uint64_t pointer_attribute(const cuda::Driver& driver, int attribute, Address address);

}  // namespace tenure::adapters
