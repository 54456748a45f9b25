// Finds memory that grows from step to step.
//
// survivors.hpp has the rule for blocks that pile up, floors.hpp that for a block that grows, and
// kept.hpp that for three or four steps.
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
  std::size_t blocks = 0;
  bool may_be_layers = false;       // of one forward pass, for all that the file shows
  std::vector<Holding> holdings{};  // what each of those that matter gained, the largest first

  std::size_t bytes_per_step() const noexcept { return bytes / steps; }
};

std::optional<Growth> find_growth(const trace::Trace& trace, const Holders& holders);

// Leaves those with over a tenth of `total`, the largest first.
void keep_notable(std::vector<Holding>& holdings, std::size_t total);

// What each such holder gained between two positions.
std::vector<Holding> gains(const Holders& holders, std::size_t from, std::size_t to,
                           std::size_t total);

}  // namespace tenure::verdict
