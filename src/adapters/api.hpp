// The adapters' entry points that C++ calls from outside libtenure: the shims and `tenure run`.
// python/tenure/adapters/_library.py lists the ones that Python calls.
//
// libtenure exports them all as `tenure_adapters_*`, but they are no part of its public interface.
// A process may have loaded another release of the library, so give an entry point a new name when
// its signature changes. All are thread-safe, and leave the reason for a failure in
// `tenure_last_error`. This header is installed with the shims, so it includes only public ones.
#pragma once

#include <cstddef>

#include "tenure/tenure.h"

#define TENURE_ADAPTERS_API extern "C" TENURE_API

// Opens the allocator for a moment, and fails unless a framework could use it. Without
// `on_real_memory` it runs on `null`, and so takes no memory and starts no driver. Returns a
// `tenure_status`.
TENURE_ADAPTERS_API int tenure_adapters_check_spec(const char* spec, bool on_real_memory);

// Opens the source for a moment, and fails unless tensors could be offloaded to it.
TENURE_ADAPTERS_API int tenure_adapters_check_far(const char* source);

// It initialises the driver, if there is one.
TENURE_ADAPTERS_API bool tenure_adapters_cuda_has_device();

// `place` is "host", "cuda:N", or "cuda" for any GPU. Returns 0 if the spec does not apply there,
// more the more exactly it names the place, and -1 on failure.
TENURE_ADAPTERS_API int tenure_adapters_specificity(const char* spec, const char* place);

// The spec under `tenure run --limit LIMIT --offload FAR`, of which either may be empty. Null if
// they do not go together. The text lasts until this thread's next call.
TENURE_ADAPTERS_API const char* tenure_adapters_limit_spec(const char* spec, const char* limit,
                                                           const char* far);

// The methods of the same names on the process's `HostAllocator`, which Python has opened.
TENURE_ADAPTERS_API bool tenure_adapters_host_accepts(std::size_t size);
TENURE_ADAPTERS_API void* tenure_adapters_host_allocate(std::size_t size, bool huge_pages);
TENURE_ADAPTERS_API bool tenure_adapters_host_may_fall_back();
TENURE_ADAPTERS_API bool tenure_adapters_host_free(void* pointer);
