// A simulated device: addresses with no bytes behind them. It counts driver calls as CUDA would,
// and estimates their time from published costs. Any stream value is valid on it.
#pragma once

#include <cstddef>
#include <memory>

#include "tenure/source.hpp"

namespace tenure {

struct SimOptions {
  static constexpr std::size_t max_capacity = 16 * TiB;

  std::size_t capacity = max_capacity;
  bool virtual_memory = true;  // off: only whole storages, as with pinned memory
  bool views = true;           // off: a page cannot be mapped twice, as with `host`
};

TENURE_API std::shared_ptr<Source> sim_source(SimOptions options = {});

}  // namespace tenure
