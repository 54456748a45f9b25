// An allocator for callers that keep only a pointer, as C and most frameworks do. Thread-safe.
//
// `by_pointer(allocator)` makes one, which keeps the allocator alive. Each call also pays for a
// look-up in a hash table. Free a block through the interface that allocated it.
#pragma once

#include <cstddef>
#include <memory>

#include "tenure/allocator.hpp"

namespace tenure {

class TENURE_API PointerAllocator {
 public:
  PointerAllocator() = default;
  PointerAllocator(const PointerAllocator&) = delete;
  PointerAllocator& operator=(const PointerAllocator&) = delete;
  virtual ~PointerAllocator() = default;

  // Null if there is no room, or if `size` is 0.
  [[nodiscard]] virtual void* try_allocate(std::size_t size, Stream stream = {}) = 0;

  // As `try_allocate`, but throws `OutOfMemory` if there is no room.
  [[nodiscard]] void* allocate(std::size_t size, Stream stream = {}) {
    void* const pointer = try_allocate(size, stream);
    if (pointer == nullptr && size != 0) [[unlikely]] {
      throw allocator().out_of_memory(size);
    }
    return pointer;
  }

  // Returns the size that was requested, or 0, with nothing changed, if the pointer is not live.
  virtual std::size_t free(void* pointer, Stream stream = {}) noexcept = 0;

  // As requested; 0 if the pointer is not live.
  virtual std::size_t size_of(const void* pointer) const noexcept = 0;

  // See `Allocator::mark_used`.
  virtual void mark_used(const void* pointer, Stream stream) = 0;

  virtual Allocator& allocator() const noexcept = 0;
};

}  // namespace tenure
