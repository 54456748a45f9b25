// Which NUMA node memory lies on. It asks the kernel directly, so there is no libnuma to install.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "tenure/size.hpp"

namespace tenure {

enum class NumaPolicy { prefer, require };

// For pages that have not been touched yet. Returns 0 or an errno value.
int place_on_node(Address address, std::size_t size, int node, NumaPolicy policy) noexcept;

// Nothing unless the kernel says. `bus_id` is like "0000:3B:00.0", with a domain of any length.
std::optional<int> node_of_pci_device(std::string_view bus_id, const std::string& sysfs = "/sys");

}  // namespace tenure
