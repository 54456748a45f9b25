// Tells AddressSanitizer which pooled bytes are free. Costs nothing in other builds.
//
// Poison belongs to an address, not to the page behind it: it does not follow a second mapping,
// and it survives munmap, so it must be lifted before addresses are given back.
#pragma once

#include <cstddef>

#include "tenure/size.hpp"

#if defined(__SANITIZE_ADDRESS__)
#define TENURE_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TENURE_ASAN 1
#endif
#endif

#ifdef TENURE_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace tenure {

class Poison {
 public:
  // Only memory that the host can address has a shadow.
  explicit Poison(bool host_accessible) noexcept : enabled_(host_accessible) {}

  void apply([[maybe_unused]] Address address, [[maybe_unused]] std::size_t size) const noexcept {
#ifdef TENURE_ASAN
    if (enabled_) {
      __asan_poison_memory_region(reinterpret_cast<void*>(address), size);
    }
#endif
  }

  void lift([[maybe_unused]] Address address, [[maybe_unused]] std::size_t size) const noexcept {
#ifdef TENURE_ASAN
    if (enabled_) {
      __asan_unpoison_memory_region(reinterpret_cast<void*>(address), size);
    }
#endif
  }

 private:
  [[maybe_unused]] bool enabled_;
};

}  // namespace tenure
