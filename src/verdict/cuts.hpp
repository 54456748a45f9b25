// The ways to cut a trace into passes of a loop: at each return of one kind of allocation.
#pragma once

#include <cstddef>
#include <vector>

#include "trace/trace.hpp"
#include "verdict/steps.hpp"

namespace tenure::verdict {

// The first block of each pass.
using Cut = std::vector<trace::BlockId>;

// From this lifetime on, blocks look alike: work that comes every few steps can lengthen theirs.
inline constexpr std::size_t lasting = 8;

// By block: how many others are allocated while it is live. `unlimited` if it is never freed.
std::vector<std::size_t> lifetimes_of(const trace::Trace& trace);

enum class CutBy { visits, anything };

// Those of `least` passes or more that fill the trace. The finest come first, and then the
// earliest. `positions` are by block.
std::vector<Cut> cuts_of(const trace::Trace& trace, const Steps& positions, std::size_t least,
                         CutBy by);

// The first block of each run of blocks that have this stack.
Cut visits_to(const trace::Trace& trace, std::uint32_t stack);

}  // namespace tenure::verdict
