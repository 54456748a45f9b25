// The addresses of this process as a whole. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "os/mapping.hpp"

namespace tenure {

// As by `ulimit -v`.
bool addresses_are_limited() noexcept;

// Reserves one system page, which ends at a multiple of the huge page size and is followed by
// `size` free addresses. Those lie in the middle of the largest gap between mappings, where the
// kernel puts nothing until the process has mapped at least as much again. Nothing if there is no
// such gap.
std::optional<Mapping> try_reserve_below_free_addresses(std::size_t size);

// Shared memory of every kind is a file too.
struct SharedMapping {
  Address start = 0;
  Address end = 0;
  std::uint64_t offset = 0;   // of `start`, in the file
  std::string file;           // equal for all mappings of one file, under any of its names
  bool is_in_memory = false;  // the file has no disk to be written back to
};

// Without those of devices, whose offsets mean what their drivers like. None if /proc is missing.
std::vector<SharedMapping> shared_mappings();

}  // namespace tenure
