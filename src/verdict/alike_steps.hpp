// Finds the steps of a program by cutting its allocations into stretches that are alike.
//
// An allocation that comes once in each step gives the cut. It is right if nearly every stretch has
// the same core of work, and many have nothing else. So what a program does only every few steps,
// such as a validation, neither hides its steps nor is taken for them.
#pragma once

#include <cstddef>
#include <vector>

#include "trace/trace.hpp"
#include "verdict/holders.hpp"

namespace tenure::verdict {

// The first block of each step, for the shortest steps that are no loop over layers. Empty if there
// are under five that are alike. `positions` are by block.
std::vector<trace::BlockId> find_alike_steps(const trace::Trace& trace, const Holders& holders,
                                             const std::vector<std::size_t>& positions);

}  // namespace tenure::verdict
