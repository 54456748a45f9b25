// The check that every plan passes. It shares nothing with the solvers: it plays the plan through,
// in the caller's own times and bytes, with a map of what is live.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "tenure/plan.hpp"

namespace tenure::plan {

// Describes two buffers whose offsets make them overlap. Those without an offset are left out.
std::optional<std::string> find_overlap(std::span<const Lifetime> buffers);

// As `verify_plan`, and `plan` must have the buffers of `problem`, with its fixed offsets.
std::size_t verify_against(std::span<const Lifetime> problem, std::span<const Lifetime> plan);

}  // namespace tenure::plan
