// The lines of a text file, whether they end in LF, CRLF or CR. Not thread-safe.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "trace/input.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {

class LineReader {
 public:
  explicit LineReader(Input& input, std::size_t longest = max_line_size)
      : input_(input), longest_(longest) {}

  // Without its ending, and valid until the next call. Nothing at the end of the file.
  std::optional<std::string_view> next();

  // Names the line that `next` returned last.
  [[noreturn]] void fail(const std::string& reason) const;

  // Whether that line had an ending. Only a file's last line can lack one.
  bool line_ended() const noexcept { return line_ended_; }

 private:
  Input& input_;
  std::size_t longest_;
  std::size_t number_ = 0;
  bool line_ended_ = true;
};

}  // namespace tenure::trace
