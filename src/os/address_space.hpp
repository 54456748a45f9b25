// The addresses of this process as a whole. Thread-safe.
#pragma once

#include <cstddef>
#include <optional>

#include "os/mapping.hpp"

namespace tenure {

// As by `ulimit -v`.
bool addresses_are_limited() noexcept;

// Reserves one system page, which ends at a multiple of the huge page size and is followed by
// `size` free addresses. Those lie in the middle of the largest gap between mappings, where the
// kernel puts nothing until the process has mapped at least as much again. Nothing if there is no
// such gap.
std::optional<Mapping> try_reserve_below_free_addresses(std::size_t size);

}  // namespace tenure
