#include "os/numa.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>

#include "base/text.hpp"

namespace tenure {

int place_on_node(Address address, std::size_t size, int node, NumaPolicy policy) noexcept {
  constexpr int max_nodes = 1024;
  if (node < 0 || node >= max_nodes) {
    return EINVAL;
  }
  std::array<unsigned long, max_nodes / 64> mask{};
  mask[node / 64] = 1UL << node % 64;
  const int mode = policy == NumaPolicy::require ? MPOL_BIND : MPOL_PREFERRED;
  // The kernel reads one bit fewer than it is told.
  return ::syscall(SYS_mbind, address, size, mode, mask.data(), max_nodes + 1, 0) == 0 ? 0 : errno;
}

std::optional<int> node_of_pci_device(std::string_view bus_id, const std::string& sysfs) {
  while (bus_id.starts_with('0') && bus_id.find(':') > 4) {
    bus_id.remove_prefix(1);
  }
  int node = -1;
  std::ifstream file(sysfs + "/bus/pci/devices/" + to_lower(bus_id) + "/numa_node");
  return file >> node && node >= 0 ? std::optional(node) : std::nullopt;
}

}  // namespace tenure
