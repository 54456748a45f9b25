// Whole numbers as spreadsheets write them: 1024, 1024.0, 1,024, 1.048.576, 1 024 and 1.024E+03.
// The arithmetic is exact, and what could mean two numbers is refused.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace tenure {

// One for each file, because it learns which mark that file puts between thousands.
class WholeNumbers {
 public:
  struct Reading {
    std::int64_t value = 0;
    const char* flaw = nullptr;  // completes "size '12x' ..."
  };

  // `grouping` is ',' or '.', or 0 if unknown.
  explicit WholeNumbers(char grouping = 0) noexcept : grouping_(grouping) {}

  Reading read(std::string_view text) {
    std::int64_t plain = 0;
    if (parse(text, plain)) {
      return {plain};
    }
    const std::string sign = text.starts_with('-') ? "-" : "";
    text.remove_prefix(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
    std::int64_t exponent = 0;
    if (const std::size_t e = text.find_first_of("eE"); e != npos) {
      const std::string_view power = text.substr(e + (text.substr(e + 1).starts_with('+') ? 2 : 1));
      if (!parse(power, exponent) || exponent < -99 || exponent > 99) {
        return {0, not_whole};
      }
      return scale(sign, std::string(text.substr(0, e)), exponent);
    }
    std::string digits = with_plain_spaces(text);
    if (const char* flaw = drop_grouping(digits)) {
      return {0, flaw};
    }
    return scale(sign, digits, 0);
  }

 private:
  static constexpr std::size_t npos = std::string_view::npos;
  static constexpr const char* not_whole = "is not a whole number";

  static bool parse(std::string_view text, std::int64_t& value) noexcept {
    const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
    return status == std::errc{} && end == text.data() + text.size();
  }

  static std::string with_plain_spaces(std::string_view text) {
    std::string plain(text);
    for (const std::string_view space : {"\u00a0", "\u202f", "\u2019", "'", "\xa0"}) {
      for (std::size_t at = plain.find(space); at != npos; at = plain.find(space, at)) {
        plain.replace(at, space.size(), " ");
      }
    }
    return plain;
  }

  const char* drop_grouping(std::string& text) {
    const std::size_t first = text.find_first_of(",. ");
    if (first == npos || first == 0 || first > 3 || text[0] == '0') {
      return nullptr;
    }
    const char mark = text[first];
    std::size_t end = first;
    while (end + 4 <= text.size() && text[end] == mark &&
           std::all_of(&text[end + 1], &text[end + 4], is_digit)) {
      end += 4;
    }
    if (end == first || (end < text.size() && (text[end] == mark || is_digit(text[end])))) {
      return nullptr;
    }
    if (mark != ' ' && mark != grouping_ && first + 4 == text.size()) {
      if (grouping_ != 0) {
        return nullptr;  // so it is this file's decimal mark
      }
      if (text.ends_with("000")) {
        return "could mean two numbers; save the file without thousands separators or decimals";
      }
    }
    grouping_ = mark == ' ' ? grouping_ : mark;
    text.erase(std::remove(text.data(), &text[end], mark) - text.data(), (end - first) / 4);
    return nullptr;
  }

  static Reading scale(const std::string& sign, std::string digits, std::int64_t exponent) {
    if (const std::size_t point = digits.find_first_of(",."); point != npos) {
      digits.erase(point, 1);
      exponent -= static_cast<std::int64_t>(digits.size() - point);
    }
    if (digits.empty() || !std::all_of(digits.begin(), digits.end(), is_digit)) {
      return {0, not_whole};
    }
    for (; exponent < 0 && digits.size() > 1 && digits.back() == '0'; ++exponent) {
      digits.pop_back();
    }
    if (exponent < 0 && digits != "0") {
      return {0, not_whole};
    }
    digits.append(static_cast<std::size_t>(std::max<std::int64_t>(exponent, 0)), '0');
    std::int64_t value = 0;
    if (!parse(sign + digits, value)) {
      return {0, "is too large"};
    }
    // From twelve digits on, spreadsheets keep only the first six.
    if (exponent > 0 && digits.size() >= 12) {
      return {0, "has lost digits to a spreadsheet; format the column as a plain number"};
    }
    return {value};
  }

  char grouping_;
};

}  // namespace tenure
