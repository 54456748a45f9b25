#include "adapters/ipc/driver_mapping.hpp"

#include <bit>

namespace tenure::adapters {

// The range attributes would give the whole reservation. This call gives one handle's mapping.
std::optional<DriverMapping> mapping_at(const cuda::Driver& driver, Address address) {
  cuda::Pointer base = 0;
  std::size_t size = 0;
  const cuda::Result result =
      driver.result_of(driver.cuMemGetAddressRange_v2, &base, &size, address);
  if (result == cuda::error_not_found || result == cuda::error_invalid_value) {
    return std::nullopt;
  }
  if (result != cuda::success) {
    driver.fail(driver.cuMemGetAddressRange_v2.name, result);
  }
  return DriverMapping{
      .address = base,
      .size = size,
      .buffer_id = pointer_attribute(driver, cuda::pointer_buffer_id, base),
      .physical_id = pointer_attribute(driver, cuda::pointer_memory_block_id, base)};
}

std::uint64_t pointer_attribute(const cuda::Driver& driver, int attribute, Address address) {
  static_assert(std::endian::native == std::endian::little, "attributes take 1, 4 or 8 bytes");
  std::uint64_t value = 0;
  driver.call_unless(cuda::error_invalid_value, driver.cuPointerGetAttribute, &value, attribute,
                     address);
  return value;
}

}  // namespace tenure::adapters
