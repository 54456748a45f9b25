// The two questions about a stream that libtenure's interface does not answer. Thread-safe.
//
// Each is asked in the device's primary context, and leaves the caller's as it was. Failures throw
// `driver`.
#pragma once

#include <cstdint>
#include <optional>

namespace tenure::adapters {

class CudaContext {
 public:
  // The driver must have been initialised. The context is never released.
  explicit CudaContext(int device);

  bool is_capturing(void* stream) const;

  // A number that no other stream ever has, unlike a handle. None while the stream is capturing.
  std::optional<std::uint64_t> identify(void* stream) const;

 private:
  void* context_ = nullptr;
};

// NULL and cudaStreamLegacy, which always exist and never capture.
inline bool is_default_stream(const void* stream) noexcept {
  return reinterpret_cast<std::uintptr_t>(stream) <= 1;
}

}  // namespace tenure::adapters
