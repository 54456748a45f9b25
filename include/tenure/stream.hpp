// A queue of device work, known by its raw handle: a `cudaStream_t`, or any number where the
// source has no device behind it. 0 is the default stream.
#pragma once

#include <compare>
#include <cstdint>

namespace tenure {

struct Stream {
  std::uint64_t handle = 0;

  static Stream from_pointer(const void* pointer) noexcept {
    return {reinterpret_cast<std::uintptr_t>(pointer)};
  }

  friend auto operator<=>(const Stream&, const Stream&) = default;
};

}  // namespace tenure
