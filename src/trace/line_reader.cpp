#include "trace/line_reader.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace tenure::trace {

std::optional<std::string_view> LineReader::next() {
  const std::string_view text = input_.peek(longest_ + 2);
  if (text.empty()) {
    return std::nullopt;
  }
  ++number_;
  const auto ends_line = [](char c) { return c == '\n' || c == '\r'; };
  const std::string_view line(text.begin(), std::find_if(text.begin(), text.end(), ends_line));
  if (line.size() > longest_) {
    fail(fmt::format("it is longer than {} bytes", longest_));
  }
  const std::string_view ending = text.substr(line.size(), 2);
  line_ended_ = !ending.empty();
  input_.skip(line.size() + (ending == "\r\n" ? 2 : line_ended_ ? 1 : 0));
  return line;
}

void LineReader::fail(const std::string& reason) const {
  input_.fail(fmt::format("line {}: {}", number_, reason));
}

}  // namespace tenure::trace
