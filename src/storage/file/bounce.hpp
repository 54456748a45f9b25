// Aligned bytes from the heap, for direct I/O to or from memory that is not aligned.
#pragma once

#include <cstddef>
#include <new>

namespace tenure {

class Bounce {
 public:
  Bounce(std::size_t size, std::size_t alignment)
      : alignment_(static_cast<std::align_val_t>(alignment)),
        bytes_(static_cast<std::byte*>(::operator new(size, alignment_))) {}
  Bounce(const Bounce&) = delete;
  Bounce& operator=(const Bounce&) = delete;
  ~Bounce() { ::operator delete(bytes_, alignment_); }

  std::byte* bytes() const noexcept { return bytes_; }

 private:
  std::align_val_t alignment_;
  std::byte* bytes_;
};

}  // namespace tenure
