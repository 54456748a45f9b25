// Work on private anonymous memory that gives no page memory unless it must hold something.
// Thread-safe on separate ranges, which need no alignment.
#pragma once

#include <cstddef>

namespace tenure::adapters {

// The whole pages of the range lose their memory and contents.
void discard_pages(char* begin, std::size_t size);

// With `reuse`, pages that are in memory are cleared in place, unless the range is very large.
void zero_pages(char* begin, std::size_t size, bool reuse);

// Copies between ranges that do not overlap, and discards the source as it goes.
void move_pages(char* to, char* from, std::size_t size);

// For the pages that are touched from now on.
void advise_huge_pages(char* begin, std::size_t size, bool wanted);

}  // namespace tenure::adapters
