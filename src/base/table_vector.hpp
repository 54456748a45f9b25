// A vector for bookkeeping that is read at random. Once it is large, it asks for huge pages: with
// small ones, most reads would miss the TLB as well as the cache.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <vector>

#include "tenure/size.hpp"

namespace tenure {

template <typename T>
struct TableAllocator {
  using value_type = T;

  static constexpr std::size_t huge = 2 * MiB;

  TableAllocator() = default;

  template <typename Other>
  explicit TableAllocator(const TableAllocator<Other>& /*other*/) noexcept {}

  static std::align_val_t alignment_for(std::size_t count) noexcept {
    return std::align_val_t{count * sizeof(T) >= huge ? huge : alignof(std::max_align_t) * 4};
  }

  T* allocate(std::size_t count) {
    void* memory = ::operator new(count * sizeof(T), alignment_for(count));
    if (count * sizeof(T) >= huge) {
      ::madvise(memory, count * sizeof(T) / huge * huge, MADV_HUGEPAGE);
    }
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t count) noexcept {
    ::operator delete(memory, alignment_for(count));
  }

  friend bool operator==(TableAllocator, TableAllocator) = default;
};

template <typename T>
using TableVector = std::vector<T, TableAllocator<T>>;

}  // namespace tenure
