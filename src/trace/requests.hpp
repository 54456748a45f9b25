// Mooncake's request traces: JSON Lines, of which each has the `hash_ids` of one request's blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "trace/input.hpp"

namespace tenure::trace {

struct Requests {
  std::size_t size() const noexcept { return ends.size(); }

  std::span<const std::uint64_t> operator[](std::size_t request) const noexcept {
    const std::size_t start = request == 0 ? 0 : ends[request - 1];
    return std::span(ids).subspan(start, ends[request] - start);
  }

  std::vector<std::uint64_t> ids;  // of all requests, in the order of the file
  std::vector<std::size_t> ends;   // of each request, in `ids`
};

// Every failure names the file, and the line if there is one to name.
Requests read_requests(const std::string& path, const OnProgress& on_progress = {});

}  // namespace tenure::trace
