// An allocator as a `std::pmr::memory_resource`, for standard containers. Thread-safe.
//
//   MemoryResource resource(open_allocator("pool(pinned)"));
//   std::pmr::vector<float> values(1 << 20, &resource);
//
// It keeps its allocator alive, and must itself outlive the containers. Blocks are freed on the
// default stream, so finish any copy on another stream before a container lets go of its memory.
#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>

#include "tenure/aligned_allocator.hpp"

namespace tenure {

class TENURE_API MemoryResource final : public std::pmr::memory_resource {
 public:
  // Throws `not_accessible` unless the host can address the memory, and `read_only`.
  explicit MemoryResource(std::shared_ptr<Allocator> allocator);

  Allocator& allocator() const noexcept { return blocks_.allocator(); }

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override;
  void do_deallocate(void* pointer, std::size_t size, std::size_t alignment) override;
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override;

  AlignedAllocator blocks_;
};

}  // namespace tenure
