// The names under which every allocator reports the fields of `Stats`.
#pragma once

#include <initializer_list>
#include <vector>

#include "tenure/allocator.hpp"

namespace tenure {

inline std::vector<NamedStat> name_common_stats(const Stats& stats,
                                                std::initializer_list<NamedStat> more = {}) {
  std::vector<NamedStat> named{
      {"live_bytes", stats.live_bytes},
      {"reserved_bytes", stats.reserved_bytes},
      {"peak_live_bytes", stats.peak_live_bytes},
      {"peak_reserved_bytes", stats.peak_reserved_bytes},
      {"driver_calls", stats.driver_calls},
  };
  named.insert(named.end(), more);
  return named;
}

}  // namespace tenure
