// What the page's scripts draw, as JSON that is safe inside a <script> element. page/trace.js
// reads it.
#pragma once

#include <cstddef>
#include <string>

#include "report/replay_report.hpp"

namespace tenure::report {

// The blocks of each of the first holders of the peak are a group, and all others are one more.
inline constexpr std::size_t most_groups = 50;

std::string page_data(const Comparison& comparison);

}  // namespace tenure::report
