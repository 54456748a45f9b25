#include "tenure/memory_resource.hpp"

#include <algorithm>
#include <utility>

namespace tenure {

MemoryResource::MemoryResource(std::shared_ptr<Allocator> allocator)
    : blocks_(std::move(allocator)) {
  const Place place = blocks_.allocator().place();
  if (!place.host_accessible()) {
    throw Error(ErrorCode::not_accessible, "the host cannot address " + to_string(place));
  }
  if (place.read_only()) {
    throw Error(ErrorCode::read_only, "a container cannot write to " + to_string(place));
  }
}

// The standard wants a distinct pointer for size 0 too.
void* MemoryResource::do_allocate(std::size_t size, std::size_t alignment) {
  return blocks_.allocate(std::max<std::size_t>(size, 1), alignment);
}

void MemoryResource::do_deallocate(void* pointer, std::size_t /*size*/, std::size_t /*alignment*/) {
  blocks_.free(pointer);
}

// Two over one allocator still differ, since each knows only its own pointers.
bool MemoryResource::do_is_equal(const std::pmr::memory_resource& other) const noexcept {
  return this == &other;
}

}  // namespace tenure
