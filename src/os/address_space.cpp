#include "os/address_space.hpp"

#include <sys/resource.h>

#include <cstdio>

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

}  // namespace tenure
