// A buffer that grows and shrinks in place, as a KV cache must: its address never changes.
//
// It reserves addresses once. Its pages are the pool's, count as live there, carry the tag that was
// current when it was made, and go back as it shrinks. It needs a source with virtual memory. One
// thread at a time may use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tenure/pool.hpp"

namespace tenure {

class TENURE_API GrowingBuffer {
 public:
  // Empty at first. Throws `invalid_configuration` on a source without virtual memory, and
  // `OutOfMemory` if there are no addresses.
  GrowingBuffer(std::shared_ptr<Pool> pool, std::size_t max_size);
  GrowingBuffer(const GrowingBuffer&) = delete;
  GrowingBuffer& operator=(const GrowingBuffer&) = delete;

  // Waits for the device as `~GraphMemory` does, unless it was shrunk to 0 first.
  ~GrowingBuffer();

  // The bytes below both sizes stay. Work on `stream` may use the new ones from now on, and must be
  // the last to use those that go. False, with nothing changed, if there is no room. Throws
  // `out_of_bounds` above `max_size`, `operation_failed` for shrinking during a capture, and
  // `already_registered` if a storage has registered bytes that would go.
  [[nodiscard]] bool try_resize(std::size_t size, Stream stream = {});

  // As `try_resize`, but throws `OutOfMemory` if there is no room.
  void resize(std::size_t size, Stream stream = {});

  // Gives back the whole pages among these bytes, which work on `stream` must be the last to use.
  // It throws as shrinking does. A buffer with such a hole can only be discarded further.
  void discard(std::size_t offset, std::size_t size, Stream stream = {});

  Address address() const noexcept { return address_; }
  void* pointer() const noexcept { return reinterpret_cast<void*>(address_); }
  void* host_pointer() const { return region().host_pointer(); }
  std::size_t size() const noexcept { return size_; }
  std::size_t max_size() const noexcept { return max_size_; }
  Region region() const noexcept { return {pool_->place(), address_, size_}; }

 private:
  std::shared_ptr<Pool> pool_;
  std::size_t max_size_;
  std::uint64_t id_ = 0;
  Address address_ = 0;
  std::size_t size_ = 0;
};

}  // namespace tenure
