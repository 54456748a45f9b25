// The blocks that a loop allocates, each with the steps in which it begins and ends.
#pragma once

#include <cstddef>
#include <vector>

#include "trace/trace.hpp"
#include "verdict/steps.hpp"

namespace tenure::verdict {

// Step N lies between the bounds N and N + 1.
struct Life {
  trace::BlockId block = 0;
  std::size_t size = 0;
  std::size_t born = 0;
  std::size_t died = unlimited;  // if it is live at the last bound
  bool brief = false;            // it lasts under half a step

  bool survives() const noexcept { return died == unlimited; }
};

// In the order of their allocation. Mapped files are left out: the system can drop their pages.
std::vector<Life> lives_of(const trace::Trace& trace, const Steps& steps);

}  // namespace tenure::verdict
