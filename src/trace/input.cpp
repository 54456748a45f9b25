#include "trace/input.hpp"

#include <utility>

#include "base/csv.hpp"

namespace tenure::trace {

Input::Input(const std::string& path, OnProgress on_progress)
    : file_(path), on_progress_(std::move(on_progress)) {
  std::string_view start = file_.next();
  if (start.starts_with("\xef\xbb\xbf")) {
    start.remove_prefix(3);
    position_ = 3;
  } else if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    utf16_ = start.substr(0, 2);
    start.remove_prefix(2);
  }
  append(start);
}

void Input::append(std::string_view chunk) {
  if (utf16_.empty()) {
    buffer_ += chunk;
    return;
  }
  utf16_ += chunk;
  std::size_t whole = utf16_.size() / 2 * 2;
  const char last_high_byte = utf16_[utf16_[0] == '\xff' ? whole - 1 : whole - 2];
  if ((last_high_byte & 0xfc) == 0xd8) {  // the first half of a pair
    whole -= 2;
  }
  buffer_ += csv::to_utf8(std::string_view(utf16_).substr(0, whole));
  utf16_.erase(2, whole - 2);
}

// The buffer grows only with bytes that have arrived, so a false length in a file costs nothing.
void Input::fill(std::size_t size) {
  if (exhausted_) {
    return;
  }
  buffer_.erase(0, std::exchange(begin_, 0));
  while (buffer_.size() < size && !exhausted_) {
    const std::string_view chunk = file_.next();
    append(chunk);
    exhausted_ = chunk.empty();
    if (on_progress_) {
      on_progress_(file_.stored_position(), file_.stored_size());
    }
  }
}

}  // namespace tenure::trace
