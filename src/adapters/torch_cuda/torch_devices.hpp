// What offloading needs from PyTorch's CUDA allocator. Thread-safe.
#pragma once

#include "adapters/torch_cuda_api.hpp"

namespace tenure::adapters {

// False if PyTorch has another allocator. That may get its blocks from Tenure too, as RMM's does,
// but would not follow them as they move.
bool serves_torch_cuda() noexcept;

TorchStream current_torch_stream(int device);

// It does nothing for the host, which is device -1.
void note_torch_block_moved(int device, void* from, void* to, bool is_far) noexcept;

}  // namespace tenure::adapters
