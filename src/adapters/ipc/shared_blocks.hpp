// Device memory that is shared with other processes, for `torch.multiprocessing`. Thread-safe.
//
// A handle is plain bytes that own nothing, so it may be opened any number of times, or never. It
// opens for processes of the same user while the sender runs and still has the same memory mapped
// at the block's address. What a receiver has opened stays valid whatever the sender does.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace tenure::adapters {

struct SharedBlock {
  std::string handle;
  std::ptrdiff_t offset;
};

// `pointer` and `size` are those of a live block. A plain allocation gets a handle in PyTorch's own
// format. Throws `Error` for memory that cannot be exported.
SharedBlock share_block(int device, const void* pointer, std::size_t size);

// Any other handle is for PyTorch's own allocator to open.
bool is_tenure_handle(std::string_view handle) noexcept;

// The base that `offset` counts from. Dropping its last owner waits for the device, and unmaps it.
// Throws `Error`.
std::shared_ptr<void> open_shared_block(const std::string& handle, int device);

}  // namespace tenure::adapters
