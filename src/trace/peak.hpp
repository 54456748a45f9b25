// Says whose memory a trace's peak is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "trace/trace.hpp"

namespace tenure::trace {

struct Share {
  std::string name;  // empty for the blocks that have none
  std::size_t blocks = 0;
  std::size_t bytes = 0;
};

// The blocks that are live when the peak is first reached, by `&Origin::tag` or `&Origin::site`,
// the largest share first. Empty if none of them has one.
std::vector<Share> shares_of_peak(const Trace& trace, std::uint32_t Origin::*field);

}  // namespace tenure::trace
