// Says in plain words what a snapshot cannot tell, and what to do about it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "trace/trace.hpp"

namespace tenure::trace {

// `vanished` counts the blocks that no event frees and that the final state lacks. `simulated` says
// that Tenure made up the file's addresses.
std::vector<std::string> snapshot_caveats(const Trace& trace, std::size_t vanished, bool simulated);

}  // namespace tenure::trace
