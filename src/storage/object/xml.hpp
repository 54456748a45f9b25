// The little XML that S3 speaks: nested elements that hold text. Any input is safe to pass.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tenure::s3 {

// What is inside the first complete element of that name, which is then cut off `xml` with all that
// precedes it. An element never holds another of its own name.
std::optional<std::string_view> take_element(std::string_view& xml, std::string_view name);

inline bool has_element(std::string_view xml, std::string_view name) {
  return take_element(xml, name).has_value();
}

// With its references replaced. Empty if there is no such element.
std::string text_of(std::string_view xml, std::string_view name);

// <name>text</name>
std::string make_element(std::string_view name, std::string_view text);

// Nothing unless all of the text is digits.
std::optional<std::uint64_t> to_number(std::string_view text, int base = 10) noexcept;

}  // namespace tenure::s3
