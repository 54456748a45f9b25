// Host memory for NumPy's arrays and PyTorch's tensors, from the one allocator that they share.
//
// Every block of that allocator is handed out here, so the addresses that were never handed out are
// known: a pointer among them is another allocator's, and memory among them is still zero.
// Thread-safe once `tenure_adapters_use_host` has returned.
#pragma once

#include <cstddef>

#include "export.hpp"
#include "tenure/tenure.h"

// As by `ulimit -v`. Python's `resource` would tell, but programs have modules of that name too.
TENURE_ADAPTERS_API bool tenure_adapters_addresses_are_limited();

// `anonymous`: the memory is private and anonymous, so a page that is new or discarded reads as
// zero.
// `trimmed`: the allocator is kept from holding much more than its live peak.
TENURE_ADAPTERS_API void tenure_adapters_use_host(tenure_allocator* allocator, bool anonymous,
                                                  bool trimmed);

// Null on failure, with the reason in `tenure_last_error`.
TENURE_ADAPTERS_API void* tenure_adapters_allocate(std::size_t size);

// False, with nothing changed, if the pointer is not one of this allocator's.
TENURE_ADAPTERS_API bool tenure_adapters_free(void* pointer);

namespace tenure::adapters {

// It touches no page that is not in memory already, if the memory is anonymous.
void* allocate_zeroed(std::size_t size);

// As requested; 0 if the pointer is not one of this allocator's.
std::size_t size_of(const void* pointer);

// After a failure: this is a forked child and the memory is its parent's, so the framework's own
// allocator should serve.
inline bool belongs_to_parent() {
  return tenure_last_status() == TENURE_NOT_ACCESSIBLE;
}

}  // namespace tenure::adapters
