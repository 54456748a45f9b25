// The lines of a text file, however it was saved: LF, CRLF or CR; UTF-8 with or without a
// byte-order mark, or UTF-16 with one, of which only the ASCII characters are kept as they are.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "trace/input.hpp"

namespace tenure::trace {

class LineReader {
 public:
  static constexpr std::size_t max_line_size = 65536;

  explicit LineReader(Input& input);

  // Without its ending, and valid until the next call. Nothing at the end of the file.
  std::optional<std::string_view> next();

  // Names the line that `next` returned last.
  [[noreturn]] void fail(const std::string& reason) const;

  // Whether that line had an ending. Only a file's last line can lack one.
  bool line_ended() const noexcept { return line_ended_; }

  // The start of a file as plain text, for recognising its format.
  static std::string preview(Input& input);

 private:
  enum class Encoding { bytes, utf16_little, utf16_big };

  static Encoding take_mark(std::string_view& bytes) noexcept;
  static char decode(std::string_view unit, Encoding encoding) noexcept;
  std::optional<char> peek();

  Input& input_;
  Encoding encoding_ = Encoding::bytes;
  std::size_t unit_size_ = 1;
  std::string line_;
  std::size_t number_ = 0;
  bool line_ended_ = true;
};

}  // namespace tenure::trace
