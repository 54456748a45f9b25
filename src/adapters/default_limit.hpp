// What `tenure run --offload` allows where the user gives no figure. docs/run.md has the rules.
//
// Memory outside tensors grows long after an allocator has been opened, so the default limit of a
// pool follows the headroom of its place. It is measured on the threads that allocate, and the more
// often the less of it is left. Thread-safe.
#pragma once

#include <cstddef>

#include "tenure/spec.hpp"

namespace tenure::adapters {

// Call one before each allocation. It does nothing unless that place has a default limit.
void refresh_host_limit(std::size_t request) noexcept;
void refresh_device_limit(int device, std::size_t request) noexcept;

bool has_default_limit(int device) noexcept;

// This process's share of what the far source has free.
std::size_t default_far_capacity(const Spec& far);

}  // namespace tenure::adapters
