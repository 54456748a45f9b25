// A block that frees itself. Move-only; the allocator must outlive it.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <utility>

#include "tenure/allocator.hpp"
#include "tenure/storage.hpp"

namespace tenure {

class Buffer {
 public:
  Buffer() = default;

  Buffer(Allocator& allocator, std::size_t size, Stream stream = {})
      : allocator_(&allocator),
        block_(allocator.allocate(size, stream)),
        size_(size),
        stream_(stream) {}

  Buffer(Buffer&& other) noexcept { swap(other); }

  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }

  ~Buffer() {
    if (block_) {
      allocator_->free(block_, stream_);
    }
  }

  explicit operator bool() const noexcept { return static_cast<bool>(block_); }
  void* pointer() const noexcept { return block_.pointer(); }
  void* host_pointer() const { return region().host_pointer(); }
  Address address() const noexcept { return block_.address; }
  std::size_t size() const noexcept { return size_; }

  Region region() const noexcept {
    return {allocator_ != nullptr ? allocator_->place() : Place{}, block_.address, size_};
  }

  // The stream that it will be freed on.
  Stream stream() const noexcept { return stream_; }
  void set_stream(Stream stream) noexcept { stream_ = stream; }

  // Leaves the freeing to the caller.
  [[nodiscard]] Block release() noexcept {
    size_ = 0;
    return std::exchange(block_, {});
  }

  void swap(Buffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(block_, other.block_);
    std::swap(size_, other.size_);
    std::swap(stream_, other.stream_);
  }

 private:
  Allocator* allocator_ = nullptr;
  Block block_;
  std::size_t size_ = 0;
  Stream stream_;
};

// Makes a buffer shared: it is freed when the last view of it goes.
TENURE_API View share(Buffer buffer);

TENURE_API std::ostream& operator<<(std::ostream& out, const Buffer& buffer);

}  // namespace tenure
