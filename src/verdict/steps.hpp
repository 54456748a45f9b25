// Finds the steps of a program that did not mark them, by an allocation that comes back regularly.
#pragma once

#include <cstddef>
#include <vector>

#include "trace/trace.hpp"
#include "verdict/holders.hpp"

namespace tenure::verdict {

// The positions of one same point in each step.
using Steps = std::vector<std::size_t>;

// The few ways to cut most of the trace into `least` steps or more, the shortest steps first.
// Where there are stacks, loops over layers or parameters are not among them.
std::vector<Steps> guess_steps(const trace::Trace& trace, const Holders& holders,
                               std::size_t least);

}  // namespace tenure::verdict
