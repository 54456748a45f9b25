// What `tenure plan` prints.
#pragma once

#include <optional>
#include <string>

#include "tenure/plan.hpp"

namespace tenure::report {

struct Planning {
  std::string file;
  std::size_t buffers = 0;
  std::size_t fixed_buffers = 0;
  std::optional<std::size_t> capacity{};
  Plan plan{};
  double seconds = 0;
  bool interrupted = false;
  std::optional<std::string> output{};  // if it was written

  // False if the fixed offsets collide.
  bool has_plan() const noexcept { return plan.buffers.size() == buffers; }
};

// How far a height is above a lower bound, as a share of that bound.
inline double gap_of(std::size_t height, std::size_t lower_bound) noexcept {
  return lower_bound == 0
             ? 0
             : static_cast<double>(height - lower_bound) / static_cast<double>(lower_bound);
}

std::string to_text(const Planning& planning);
std::string to_json(const Planning& planning);
std::string to_text(const PlanProgress& progress);  // part of a line

}  // namespace tenure::report
