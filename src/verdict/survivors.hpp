// Finds a leak of blocks that pile up, however the batches vary and however seldom it comes.
//
// A block has leaked if it is still live at the last step, and older than any that its line has
// freed. That leaves out the last batch, a window of recent ones, and a list that is emptied now
// and then. Such blocks must keep coming up to the end: what stops or dies down is warm-up.
#pragma once

#include <optional>
#include <span>

#include "verdict/growth.hpp"
#include "verdict/lives.hpp"

namespace tenure::verdict {

// `noticeable` is the least that a step must keep, on average.
std::optional<Growth> piled_up(const Holders& holders, const Steps& steps,
                               std::span<const Life> lives, std::size_t noticeable);

}  // namespace tenure::verdict
