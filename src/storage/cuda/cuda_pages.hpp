// CUDA's virtual memory, as the `PageDriver` that `storage/vmm/handle_memory` works with.
#pragma once

#include <memory>
#include <vector>

#include "storage/cuda/gpu.hpp"
#include "storage/vmm/handle_memory.hpp"

namespace tenure::cuda {

// At least 2 MiB; 0 if the device has no virtual memory.
std::size_t page_size_of(const Gpu& gpu);

// Access is granted to the device, to `peers`, and to the peers in the device's `PeerGrants`.
std::shared_ptr<PageDriver> make_page_driver(const Gpu& gpu, std::size_t page_size,
                                             const std::vector<int>& peers,
                                             std::shared_ptr<Meter> meter);

}  // namespace tenure::cuda
