// Numbers and names as the reports write them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <fmt/format.h>

namespace tenure::report {

inline std::string grouped(std::uint64_t count) {
  return fmt::format("{}", fmt::group_digits(count));
}

// "1 block", "1,024 blocks"
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

inline std::string percent(std::size_t part, std::size_t whole) {
  if (whole == 0) {
    return "-";
  }
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

}  // namespace tenure::report
