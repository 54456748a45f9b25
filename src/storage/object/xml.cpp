#include "storage/object/xml.hpp"

#include <array>
#include <charconv>
#include <utility>

#include "base/text.hpp"

namespace tenure::s3 {
namespace {

constexpr auto named_references = std::to_array<std::pair<std::string_view, char>>(
    {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}});

std::string to_utf8(std::uint64_t point) {
  const int following = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  constexpr std::array<std::uint64_t, 4> marks{0, 0xc0, 0xe0, 0xf0};
  std::string bytes(1, static_cast<char>(marks[following] | point >> 6 * following));
  for (int i = following - 1; i >= 0; --i) {
    bytes += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  }
  return bytes;
}

std::optional<std::string> resolve_reference(std::string_view name) {
  for (const auto& [known, character] : named_references) {
    if (name == known) {
      return std::string(1, character);
    }
  }
  if (!name.starts_with('#')) {
    return std::nullopt;
  }
  const std::optional<std::uint64_t> point =
      name.starts_with("#x") ? to_number(name.substr(2), 16) : to_number(name.substr(1));
  return point && *point <= 0x10ffff ? std::optional(to_utf8(*point)) : std::nullopt;
}

}  // namespace

std::optional<std::string_view> take_element(std::string_view& xml, std::string_view name) {
  const std::string opening = "<" + std::string(name);
  const std::string closing = "</" + std::string(name) + ">";
  for (std::size_t at = xml.find(opening); at != xml.npos; at = xml.find(opening, at + 1)) {
    const std::string_view rest = xml.substr(at + opening.size());
    if (rest.empty() || (rest[0] != '>' && rest[0] != '/' && !is_space(rest[0]))) {
      continue;  // a longer name
    }
    const std::size_t tag_end = rest.find('>');
    if (tag_end != rest.npos && tag_end != 0 && rest[tag_end - 1] == '/') {
      xml = rest.substr(tag_end + 1);
      return std::string_view();
    }
    const std::size_t end = rest.find(closing, tag_end);
    if (end == rest.npos) {
      break;
    }
    xml = rest.substr(end + closing.size());
    return rest.substr(tag_end + 1, end - tag_end - 1);
  }
  return std::nullopt;
}

std::string text_of(std::string_view xml, std::string_view name) {
  constexpr std::size_t longest_reference = 12;
  const std::string_view raw = take_element(xml, name).value_or("");
  std::string text;
  for (std::size_t at = 0; at < raw.size(); ++at) {
    const std::size_t length = raw[at] == '&' ? raw.substr(at, longest_reference).find(';') : 0;
    const std::optional<std::string> resolved =
        length != 0 && length != raw.npos ? resolve_reference(raw.substr(at + 1, length - 1))
                                          : std::nullopt;
    text += resolved ? *resolved : raw.substr(at, 1);
    at += resolved ? length : 0;
  }
  return text;
}

std::string make_element(std::string_view name, std::string_view text) {
  std::string xml = "<" + std::string(name) + ">";
  for (const char c : text) {
    xml += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  }
  return xml.append("</").append(name).append(">");
}

std::optional<std::uint64_t> to_number(std::string_view text, int base) noexcept {
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value, base);
  return result.ec == std::errc{} && result.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace tenure::s3
