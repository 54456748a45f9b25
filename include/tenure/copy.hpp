// Filling and copying, for every kind of memory. Both take a storage, a view or a region.
//
// They happen after the work already on `stream`. Where the device can do them alone they are
// queued there, and otherwise they are finished on return; docs/storage.md says which is which.
// A storage or view stays alive for as long as that takes. A bare region is the caller's to keep.
#pragma once

#include <cstdint>

#include "tenure/storage.hpp"
#include "tenure/stream.hpp"

namespace tenure {

// For a range, pass `storage.view(offset, length)`. Throws `read_only`.
TENURE_API void fill(const View& target, std::uint8_t value, Stream stream = {});

// The two may overlap. Memory with no bytes (`null`, `sim`) ignores writes, and reads as zeros.
// Throws `invalid_argument` unless the sizes are equal and an object is written whole, and
// `read_only`.
TENURE_API void copy(const View& to, const View& from, Stream stream = {});

}  // namespace tenure
