// The times behind simulated figures, shared by `sim` and the models of other allocators.
#pragma once

#include <chrono>

namespace tenure {

// What the CUDA driver takes for one handle, whatever its size (vAttention, arXiv 2405.04437).
struct SimCosts {
  static constexpr std::chrono::microseconds reserve{2};  // also for giving addresses back
  static constexpr std::chrono::microseconds create{29};
  static constexpr std::chrono::microseconds map{2};
  static constexpr std::chrono::microseconds grant{38};
  static constexpr std::chrono::microseconds unmap{34};
  static constexpr std::chrono::microseconds release{23};

  // A plain allocation is one call that does all of those steps.
  static constexpr std::chrono::microseconds allocate = reserve + create + map + grant;
  static constexpr std::chrono::microseconds free = unmap + release + reserve;
};

}  // namespace tenure
