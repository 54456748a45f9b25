// The entry points that _numba_ipc.py calls, to share blocks between processes. Thread-safe.
//
// Those that return `int` return a `tenure_status`, with the reason in `tenure_last_error`.
#include <cstddef>
#include <memory>
#include <string>

#include "adapters/api.hpp"
#include "adapters/ipc/shared_blocks.hpp"
#include "c_api/handle.hpp"

namespace tenure::adapters {

// `length` holds the room for the handle, and then its length. That is 0 for a plain allocation,
// which has a handle of CUDA's own.
TENURE_ADAPTERS_API int tenure_adapters_share_block(int device, const void* pointer,
                                                    std::size_t size, char* handle,
                                                    std::size_t* length, std::ptrdiff_t* offset) {
  return c_api::guarded([&] {
    const SharedBlock shared = share_block(device, pointer, size);
    *length = is_tenure_handle(shared.handle) ? shared.handle.copy(handle, *length) : 0;
    *offset = shared.offset;
  });
}

// The memory stays at `base` until `owner` is closed.
TENURE_ADAPTERS_API int tenure_adapters_open_shared_block(int device, const char* handle,
                                                          std::size_t length, void** base,
                                                          std::shared_ptr<void>** owner) {
  return c_api::guarded([&] {
    *owner = new std::shared_ptr<void>(open_shared_block({handle, length}, device));
    *base = (*owner)->get();
  });
}

TENURE_ADAPTERS_API void tenure_adapters_close_shared_block(const std::shared_ptr<void>* owner) {
  delete owner;
}

}  // namespace tenure::adapters
