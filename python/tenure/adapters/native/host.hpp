// Host memory for NumPy's arrays and PyTorch's tensors, from the one allocator that they share.
//
// Every block of that allocator is handed out here, so the addresses that were never handed out are
// known: a pointer among them is another allocator's, and memory among them is still zero.
// Thread-safe once `tenure_adapters_use_host` has returned.
#pragma once

#include <cstddef>

#include "export.hpp"
#include "tenure/tenure.h"

// `anonymous`: the memory is private and anonymous, so a page that is new or discarded reads as
// zero.
// `advised`: huge pages are chosen here, block by block.
// `tuned`: the user has left every choice to Tenure, so the allocator is kept from holding much
// more than its live peak, and what it refuses goes to the framework's own.
// `takes_all`: even the blocks that the framework's own allocator keeps in less memory.
TENURE_ADAPTERS_API void tenure_adapters_use_host(tenure_allocator* allocator, bool anonymous,
                                                  bool advised, bool tuned, bool takes_all);

// False if the framework's own allocator should be asked instead.
TENURE_ADAPTERS_API bool tenure_adapters_takes(std::size_t size);

// Null on failure, with the reason in `tenure_last_error`.
TENURE_ADAPTERS_API void* tenure_adapters_allocate(std::size_t size, bool huge_pages);

// After a failure: the framework's own allocator should have a try.
TENURE_ADAPTERS_API bool tenure_adapters_may_fall_back();

// False, with nothing changed, if the pointer is not one of this allocator's.
TENURE_ADAPTERS_API bool tenure_adapters_free(void* pointer);

namespace tenure::adapters {

bool takes_all();

// It touches no page that is not in memory already, if the memory is anonymous.
void* allocate_zeroed(std::size_t size, bool huge_pages);

// As requested; 0 if the pointer is not one of this allocator's.
std::size_t size_of(const void* pointer);

// The bytes of a block from `size` on are not needed any more.
void abandon_tail(void* pointer, std::size_t size);

// Copies the first `size` bytes of a block and frees it, without holding both copies at once.
void move_and_free(void* to, void* pointer, std::size_t size);

}  // namespace tenure::adapters
