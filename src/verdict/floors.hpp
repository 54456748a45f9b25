// Finds a leak in which a block is replaced by a larger one, as by `torch.cat`, so none piles up.
//
// It follows the least that is live within each step. That must rise steadily up to the last step,
// and not merely because the batches grow, of which the last is usually still live.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "verdict/growth.hpp"
#include "verdict/lives.hpp"

namespace tenure::verdict {

// The least that is live within a step.
struct Floor {
  std::size_t bytes = unlimited;
  std::size_t blocks = 0;
  std::size_t position = 0;
};

// By step, of one holder's blocks or of all. Mapped files are left out.
std::vector<Floor> floors_of(const trace::Trace& trace, const Holders& holders, const Steps& steps,
                             std::optional<std::uint32_t> holder = {});

// `noticeable` is the least that a step must add.
std::optional<Growth> floors_rise(const trace::Trace& trace, const Holders& holders,
                                  const Steps& steps, std::span<const Life> lives,
                                  std::size_t noticeable);

}  // namespace tenure::verdict
