// A simulated device: addresses with no bytes behind them. It counts driver calls as CUDA would,
// and estimates their time from published costs. Any stream value is valid on it.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "tenure/source.hpp"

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

struct SimOptions {
  static constexpr std::size_t max_capacity = 16 * TiB;

  std::size_t capacity = max_capacity;
  bool virtual_memory = true;  // off: only whole storages, as with pinned memory
  bool views = true;           // off: a page cannot be mapped twice, as with `host`
};

TENURE_API std::shared_ptr<Source> sim_source(SimOptions options = {});

}  // namespace tenure
