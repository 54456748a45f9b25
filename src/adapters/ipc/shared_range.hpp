// What a handle says: which process to ask, and which of its mappings to ask for.
//
// The fingerprint covers the driver's ids of the mappings. So the handle of an address changes when
// other memory is mapped there, and a receiver can tell that an old handle is stale.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "adapters/ipc/driver_mapping.hpp"

namespace tenure::adapters {

struct SharedRange {
  std::uint64_t server = 0;
  std::int64_t device = 0;  // as the sender numbers them
  Address address = 0;
  std::uint64_t size = 0;
  std::uint64_t fingerprint = 0;

  // Extends it by the mapping at its end. The first one sets its address.
  void append(const DriverMapping& mapping) noexcept;

  // `from_handle` throws `invalid_argument` unless `to_handle` made the handle.
  std::string to_handle() const;
  static SharedRange from_handle(std::string_view handle);

  // Also true for one that is damaged after its prefix, or is of another version.
  static bool is_handle(std::string_view handle) noexcept;

  bool operator==(const SharedRange&) const = default;
};

}  // namespace tenure::adapters
