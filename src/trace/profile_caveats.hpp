// Says in plain words what can and cannot be concluded from a profiler trace.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "trace/trace.hpp"

namespace tenure::trace {

struct ProfileFacts {
  bool has_totals = false;
  bool has_functions = false;
  std::size_t unseen_at_start = 0;        // bytes of the first total that no event accounts for
  std::size_t corrections = 0;            // events whose total does not follow from those before
  std::size_t from_earlier_profiles = 0;  // bytes of the host's first total
};

std::vector<std::string> profile_caveats(const Trace& trace, const ProfileFacts& facts);

}  // namespace tenure::trace
