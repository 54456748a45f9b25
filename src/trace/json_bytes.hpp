// A file's bytes for the JSON parser, with the faults mended that PyTorch's profiler is known to
// write. In a string, control characters and bytes that are not UTF-8 become '?', the backslash of
// a Windows path becomes '/', and bare quotes in a name or in metadata become apostrophes. A value
// such as N/A or inf becomes an empty list, and the one that some builds leave out becomes 0. Valid
// JSON is never changed, and each byte keeps its position. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

#include "trace/input.hpp"

namespace tenure::trace {

class JsonBytes {
 public:
  // All iterators share one position, and only the comparison with the end means anything.
  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = char;

    char operator*() const noexcept { return *bytes->next_; }
    bool operator==(const Iterator& /*end*/) const {
      return bytes->next_ == bytes->end_ && !bytes->refill();
    }
    Iterator& operator++() noexcept {
      ++bytes->next_;
      return *this;
    }

    JsonBytes* bytes = nullptr;
  };

  explicit JsonBytes(Input& input) : input_(input) {}

  // The parser keeps all that it has read since its last text or number, so that has a limit.
  void note_value() noexcept { since_value_ = 0; }

  // Brings the input's position up to the parser's.
  void settle() noexcept;

  // Whether the parser has asked for more than there is.
  bool ran_out() const noexcept { return ran_out_; }

 private:
  bool refill();
  std::size_t mend_at(std::size_t at);
  std::size_t mend_value(std::size_t at);
  std::size_t mend_name(std::size_t at);
  std::size_t mend_line(std::size_t at);
  std::size_t mend_escapes(std::size_t at);
  std::string_view rest_of_line(std::size_t at);

  Input& input_;
  std::string chunk_;
  std::size_t line_end_ = 0;  // in it, of the line that was last asked for
  const char* settled_ = nullptr;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  std::uint64_t since_value_ = 0;
  bool in_string_ = false;
  bool ran_out_ = false;
};

}  // namespace tenure::trace
