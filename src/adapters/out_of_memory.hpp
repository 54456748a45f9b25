// Adds to an allocator's out-of-memory error what a user of `tenure run` can do about it.
#pragma once

#include "tenure/allocator.hpp"

namespace tenure::adapters {

[[noreturn, gnu::cold]] void throw_with_advice(const OutOfMemory& error, Allocator& allocator);

template <typename Allocate>
void* allocate_with_advice(Allocator& allocator, Allocate allocate) {
  try {
    return allocate();
  } catch (const OutOfMemory& error) {
    throw_with_advice(error, allocator);
  }
}

}  // namespace tenure::adapters
