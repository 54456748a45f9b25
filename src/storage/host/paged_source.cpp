#include "storage/host/paged_source.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "os/mapping.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"

namespace tenure {
namespace {

// Programs that work under malloc often hold more than they touch, so the default leaves room.
constexpr std::size_t default_overcommit = 4;

constexpr std::size_t largest_reservation = std::size_t{1} << 56;

}  // namespace

void bind_to_node(Address address, std::size_t size, std::optional<int> node) {
  if (const int error = node ? place_on_node(address, size, *node, NumaPolicy::require) : 0) {
    throw system_error(ErrorCode::invalid_configuration,
                       "cannot use NUMA node " + std::to_string(*node), error);
  }
}

PagedSource::PagedSource(SourceTraits traits, const HostOptions& options)
    : Source(traits, options.capacity.value_or(default_overcommit * machine_memory())),
      numa_node_(options.numa_node) {
  if (numa_node_) {
    if (const auto trial = Mapping::try_reserve(system_page_size(), system_page_size())) {
      bind_to_node(trial->address(), trial->size(), numa_node_);
    }
  }
}

std::size_t PagedSource::largest_request() const noexcept {
  return align_down(std::min(meter().capacity(), machine_memory()), system_page_size());
}

std::optional<Storage> PagedSource::try_allocate(std::size_t size) {
  if (size == 0) {
    return Storage(Region{place()}, nullptr);
  }
  if (size > largest_reservation) {
    return std::nullopt;
  }
  const std::size_t page = system_page_size();
  const std::size_t pages = divide_up(size, page);
  std::shared_ptr<VirtualMemory> memory =
      try_reserve_bytes(pages * page, page, size >= huge_page_size ? huge_page_size : page);
  if (!memory || !memory->try_commit({0, pages})) {
    return std::nullopt;
  }
  const Region region{place(), memory->base(), size};
  return Storage(region, std::move(memory));
}

std::unique_ptr<VirtualMemory> PagedSource::try_reserve(std::size_t pages) {
  if (pages == 0 || pages > largest_reservation / huge_page_size) {
    return nullptr;
  }
  return try_reserve_bytes(pages * huge_page_size, huge_page_size, huge_page_size);
}

}  // namespace tenure
