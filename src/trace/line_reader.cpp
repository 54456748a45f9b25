#include "trace/line_reader.hpp"

#include <fmt/format.h>

namespace tenure::trace {

LineReader::LineReader(Input& input) : input_(input) {
  std::string_view start = input.peek(3);
  const std::size_t size = start.size();
  encoding_ = take_mark(start);
  unit_size_ = encoding_ == Encoding::bytes ? 1 : 2;
  input.skip(size - start.size());
}

LineReader::Encoding LineReader::take_mark(std::string_view& bytes) noexcept {
  if (bytes.starts_with("\xef\xbb\xbf")) {
    bytes.remove_prefix(3);
  } else if (const bool little = bytes.starts_with("\xff\xfe");
             little || bytes.starts_with("\xfe\xff")) {
    bytes.remove_prefix(2);
    return little ? Encoding::utf16_little : Encoding::utf16_big;
  }
  return Encoding::bytes;
}

char LineReader::decode(std::string_view unit, Encoding encoding) noexcept {
  if (encoding == Encoding::bytes) {
    return unit[0];
  }
  const std::size_t low = encoding == Encoding::utf16_little ? 0 : 1;
  return unit[1 - low] == 0 && (unit[low] & 0x80) == 0 ? unit[low] : '?';
}

std::string LineReader::preview(Input& input) {
  std::string_view bytes = input.peek(max_line_size);
  const Encoding encoding = take_mark(bytes);
  const std::size_t unit_size = encoding == Encoding::bytes ? 1 : 2;
  std::string text;
  for (; bytes.size() >= unit_size; bytes.remove_prefix(unit_size)) {
    text += decode(bytes, encoding);
  }
  return text;
}

std::optional<char> LineReader::peek() {
  const std::string_view unit = input_.peek(unit_size_);
  return unit.size() == unit_size_ ? std::optional(decode(unit, encoding_)) : std::nullopt;
}

std::optional<std::string_view> LineReader::next() {
  std::optional<char> c = peek();
  if (!c) {
    return std::nullopt;
  }
  ++number_;
  line_.clear();
  for (; c && *c != '\n' && *c != '\r'; c = peek()) {
    if (line_.size() == max_line_size) {
      fail(fmt::format("it is longer than {} characters", max_line_size));
    }
    line_ += *c;
    input_.skip(unit_size_);
  }
  line_ended_ = c.has_value();
  if (c) {
    input_.skip(unit_size_);
    if (*c == '\r' && peek() == '\n') {
      input_.skip(unit_size_);
    }
  }
  return line_;
}

void LineReader::fail(const std::string& reason) const {
  input_.fail(fmt::format("line {}: {}", number_, reason));
}

}  // namespace tenure::trace
