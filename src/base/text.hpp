// The pieces of text handling that parsers and error messages share. All of it ignores the locale.
// Header-only, because the library and the tools both use it and the library does not export it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace tenure {

constexpr bool is_digit(char c) noexcept {
  return c >= '0' && c <= '9';
}

constexpr bool is_space(char c) noexcept {
  return c == ' ' || (c >= '\t' && c <= '\r');
}

constexpr char to_lower(char c) noexcept {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

inline std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    c = to_lower(c);
  }
  return lower;
}

constexpr bool equals_ignoring_case(std::string_view a, std::string_view b) noexcept {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return to_lower(x) == to_lower(y); });
}

constexpr std::string_view strip(std::string_view text) noexcept {
  while (!text.empty() && is_space(text.front())) {
    text.remove_prefix(1);
  }
  while (!text.empty() && is_space(text.back())) {
    text.remove_suffix(1);
  }
  return text;
}

inline std::string to_hex(std::uint64_t value) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

// Of at most 8 bytes.
constexpr std::uint64_t little_endian(std::string_view bytes) noexcept {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << 8 * i;
  }
  return value;
}

// Of the well-formed UTF-8 character that `text` starts with; 0 if there is none.
inline std::size_t utf8_length(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) {
    return 1;
  }
  if (length == 1 || length > std::min<std::size_t>(4, text.size())) {
    return 0;
  }
  char32_t code = lead & (0x7f >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) {
      return 0;
    }
    code = code << 6 | (c & 0x3f);
  }
  const char32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  return code >= least && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

// Of one UTF-8 character: whether it commands a terminal, breaks a line or reorders the text.
constexpr bool is_control(std::string_view character) noexcept {
  return character < " " || character == "\x7f" ||
         (character >= "\xc2\x80" && character <= "\xc2\x9f") ||
         (character.starts_with("\xe2\x80") && character.substr(2) >= "\xa8" &&
          character.substr(2) <= "\xae") ||
         (character.starts_with("\xe2\x81") && character.substr(2) >= "\xa6" &&
          character.substr(2) <= "\xa9");
}

// Outside text made safe for a one-line message: each control character, and each byte that is not
// UTF-8, becomes a question mark.
inline std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, utf8_length(text));
    safe += is_control(character) ? "?" : character;
    text.remove_prefix(std::max<std::size_t>(character.size(), 1));
  }
  return safe;
}

inline std::string quote(std::string_view text) {
  constexpr std::size_t longest = 120;
  return "'" + printable(text.substr(0, longest)) + (text.size() > longest ? "...'" : "'");
}

// Stops at an `s3(`, since someone may have put a secret in there although it is refused.
inline std::string quote_spec(std::string_view spec) {
  const std::string lower = to_lower(spec);
  for (std::size_t at = lower.find("s3"); at != lower.npos; at = lower.find("s3", at + 1)) {
    const std::string_view rest = strip(spec.substr(at + 2));
    if (rest.starts_with('(') || rest.starts_with(':')) {
      return quote(std::string(spec.substr(0, at + 2)) + "(...");
    }
  }
  return quote(spec);
}

inline std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

// "did you mean 'pool'? (known: pool, arena)". `known` must not be empty.
inline std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
  const std::string_view nearest =
      *std::min_element(known.begin(), known.end(), [&](std::string_view a, std::string_view b) {
        return edit_distance(word, a) < edit_distance(word, b);
      });
  std::string text = "did you mean " + quote(nearest) + "?";
  if (known.size() > 1) {
    const char* separator = " (known: ";
    for (const std::string_view name : known) {
      text.append(separator).append(name);
      separator = ", ";
    }
    text += ")";
  }
  return text;
}

}  // namespace tenure
