#include "os/address_space.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "base/arithmetic.hpp"

namespace tenure {
namespace {

// The kernel's own pages are listed above this.
constexpr Address user_addresses_end = Address{1} << 56;

}  // namespace

bool addresses_are_limited() noexcept {
  rlimit limit{};
  return ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// Threads that search at once find the same address, and only one of them gets its page.
std::optional<Mapping> try_reserve_below_free_addresses(std::size_t size) {
  std::FILE* const maps = std::fopen("/proc/self/maps", "re");
  if (maps == nullptr) {
    return std::nullopt;
  }
  Address gap = 0;
  std::size_t gap_size = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them
  for (Address free = 0, first = 0, end = 0; std::fscanf(maps, "%lx-%lx%*[^\n]", &first, &end) == 2;
       free = end) {
    if (first < user_addresses_end && saturating_subtract(first, free) > gap_size) {
      gap = free;
      gap_size = first - free;
    }
  }
  static_cast<void>(std::fclose(maps));
  if (gap_size / 3 < size + huge_page_size) {
    return std::nullopt;
  }
  const Address base = align_up(gap + (gap_size - size) / 2, huge_page_size);
  return Mapping::try_reserve_at(base - system_page_size(), system_page_size());
}

std::vector<SharedMapping> shared_mappings() {
  std::vector<SharedMapping> mappings;
  std::ifstream maps("/proc/self/maps");
  SharedMapping mapping;
  char dash = 0;
  for (std::string rights, device, inode, rest; maps >> std::hex >> mapping.start >> dash >>
                                                    mapping.end >> rights >> mapping.offset >>
                                                    device >> inode &&
                                                std::getline(maps, rest);) {
    const std::string path = rest.substr(std::min(rest.find_first_not_of(' '), rest.size()));
    const bool is_in_dev = path.starts_with("/dev/");
    const bool is_device = is_in_dev && !path.starts_with("/dev/shm/") &&
                           !path.starts_with("/dev/hugepages") && path != "/dev/zero (deleted)";
    const bool is_system_v = path.starts_with("/SYSV");  // whose ids stand in for inodes
    if (rights.ends_with('s') && path.starts_with('/') && !is_device &&
        (inode != "0" || is_system_v)) {
      mapping.file = device.append(is_system_v ? " id " : " inode ").append(inode);
      mapping.is_in_memory = is_in_dev || is_system_v || path.starts_with("/memfd:");
      mappings.push_back(mapping);
    }
  }
  return mappings;
}

}  // namespace tenure
