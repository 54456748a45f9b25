// Finds memory that grows from step to step.
//
// It follows the least that is live within each step, which larger batches do not raise. That must
// rise steadily up to the last step: what levels off or slows down is warm-up. kept.hpp has the
// rule for three or four steps.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "trace/trace.hpp"
#include "verdict/holders.hpp"

namespace tenure::verdict {

struct Growth {
  std::size_t steps = 0;  // the last ones, over which it was measured
  std::size_t bytes = 0;
  bool may_be_layers = false;       // of one forward pass, for all that the file shows
  std::vector<Holding> holdings{};  // what each of those that matter gained, the largest first

  std::size_t bytes_per_step() const noexcept { return bytes / steps; }
};

std::optional<Growth> find_growth(const trace::Trace& trace, const Holders& holders);

}  // namespace tenure::verdict
