#include "report/figures.hpp"

#include <fmt/format.h>

namespace tenure::report {

std::string grouped(std::uint64_t count) {
  return fmt::format("{}", fmt::group_digits(count));
}

std::string counted(std::uint64_t count, std::string_view noun, std::string_view plural) {
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : plural);
}

std::string percent(std::size_t part, std::size_t whole) {
  if (whole == 0) {
    return "-";
  }
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

}  // namespace tenure::report
