// The size of a list of page runs.
#pragma once

#include <cstddef>
#include <span>

#include "tenure/virtual_memory.hpp"

namespace tenure {

inline std::size_t count_pages(std::span<const PageRun> runs) noexcept {
  std::size_t pages = 0;
  for (const PageRun run : runs) {
    pages += run.count;
  }
  return pages;
}

}  // namespace tenure
