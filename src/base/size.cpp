#include "tenure/size.hpp"

#include <array>
#include <charconv>
#include <optional>

#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

__extension__ using Wide = unsigned __int128;

[[noreturn]] void refuse(std::string_view text, const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, quote(text) + " is not a size: " + reason);
}

std::string_view take_digits(std::string_view& text) {
  std::size_t count = 0;
  while (count < text.size() && is_digit(text[count])) {
    ++count;
  }
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

std::optional<std::size_t> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") {
    return 1;
  }
  const std::size_t prefix = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = unit.substr(1);
  const bool binary = rest.empty() || rest == "i" || rest == "ib";
  if (prefix == std::string_view::npos || (!binary && rest != "b")) {
    return std::nullopt;
  }
  std::size_t bytes = 1;
  for (std::size_t power = 0; power <= prefix; ++power) {
    bytes *= binary ? 1024 : 1000;
  }
  return bytes;
}

}  // namespace

std::size_t parse_size(std::string_view text) {
  std::string_view rest = strip(text);
  const std::string_view whole = take_digits(rest);
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = take_digits(rest);
  }
  if (whole.empty() && fraction.empty()) {
    refuse(text, rest.starts_with('-') ? "it is negative" : "write it like 4096, 512MiB or 1.5GB");
  }
  if (rest.starts_with(',')) {
    refuse(text, "use a point for decimals, and nothing between thousands");
  }
  const std::optional<std::size_t> unit = bytes_per(to_lower(strip(rest)));
  if (!unit) {
    refuse(text, "unknown unit " + quote(strip(rest)) + "; use B, KiB, MiB, GiB, TiB, KB, MB, ...");
  }
  if (*unit == 1 && fraction.find_first_not_of('0') != std::string_view::npos) {
    refuse(text, "a fraction needs a unit");
  }

  Wide bytes = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    bytes = (bytes + static_cast<Wide>(*digit - '0') * *unit) / 10;
  }
  std::size_t count = 0;
  const std::errc status = std::from_chars(whole.data(), whole.data() + whole.size(), count).ec;
  bytes += static_cast<Wide>(count) * *unit;
  if (status == std::errc::result_out_of_range || bytes > unlimited) {
    refuse(text, "it does not fit in 64 bits");
  }
  return static_cast<std::size_t>(bytes);
}

std::string format_size(std::size_t bytes) {
  if (bytes < KiB) {
    return std::to_string(bytes) + " B";
  }
  constexpr std::array units{" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  std::size_t unit = 0;
  double value = static_cast<double>(bytes) / 1024;
  while (value >= 1023.995) {
    value /= 1024;
    ++unit;
  }
  std::array<char, 16> text{};
  char* end =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed, 2).ptr;
  return std::string(text.data(), end) + units.at(unit);
}

}  // namespace tenure
