// Finds a leak in three or four steps, too few for the least that is live in each to prove one.
//
// It takes a line that keeps something from each step to the end, in a way that warm-up does not:
// the same bytes each time or, in training, the same share of a batch whose size varies.
#pragma once

#include <optional>

#include "verdict/growth.hpp"
#include "verdict/steps.hpp"

namespace tenure::verdict {

// What has risen from the low point of the first step to that of the last.
struct Rise {
  bool in_bytes = false;
  bool in_blocks = false;
};

// `noticeable` is the least that a step must keep.
std::optional<Growth> kept_by_lines(const trace::Trace& trace, const Holders& holders,
                                    const Steps& steps, Rise rise, std::size_t noticeable);

}  // namespace tenure::verdict
