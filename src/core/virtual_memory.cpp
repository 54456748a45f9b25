#include "tenure/virtual_memory.hpp"

#include "base/undo.hpp"
#include "core/page_count.hpp"

namespace tenure {

std::optional<Address> VirtualMemory::try_map_view(std::span<const PageRun> runs) {
  const std::size_t pages = count_pages(runs);
  const std::optional<Address> view = try_reserve_view(pages);
  if (!view) {
    return std::nullopt;
  }
  Undo undo([&] { unreserve_view(*view, pages); });
  if (!try_map_pages(*view, runs)) {
    return std::nullopt;
  }
  undo.dismiss();
  return view;
}

void VirtualMemory::unmap_view(Address view, std::size_t pages) noexcept {
  unmap_pages(view, pages);
  unreserve_view(view, pages);
}

}  // namespace tenure
