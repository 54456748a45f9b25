// Makes used memory read as zero, as cheaply as calloc would. Thread-safe.
//
// Pages that are in memory are written, which is faster than faulting them in again. The others are
// discarded and stay out of memory, and so are all pages of a range so large that the program may
// never touch most of it.
#pragma once

#include <cstddef>

namespace tenure::adapters {

// The memory must be private and anonymous.
void zero_anonymous(char* begin, std::size_t size);

}  // namespace tenure::adapters
