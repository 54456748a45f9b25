// The content of a file or of standard input, read as it is needed. Gzip is unpacked, a byte-order
// mark is dropped, and UTF-16 that has one becomes UTF-8.
// Every failure is an `Error` that starts with the file's name. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "trace/unpacker.hpp"

namespace tenure::trace {

// In bytes of the file as it is stored. The total is 0 for a pipe.
using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

class Input {
 public:
  // "-" is standard input.
  explicit Input(const std::string& path, OnProgress on_progress = {});

  // The next `size` bytes, or all that are left if that is fewer. Valid until the next `peek`.
  std::string_view peek(std::size_t size) {
    if (size > buffer_.size() - begin_) [[unlikely]] {
      fill(size);
    }
    return {buffer_.data() + begin_, std::min(size, buffer_.size() - begin_)};
  }

  // No more than `peek` returned.
  void skip(std::size_t size) noexcept {
    begin_ += size;
    position_ += size;
  }

  // In bytes of the content.
  std::uint64_t position() const noexcept { return position_; }

  // How much of the file as it is stored has been read, which runs a little ahead.
  std::uint64_t stored_position() const noexcept { return file_.stored_position(); }

  const std::string& name() const noexcept { return file_.name(); }
  [[noreturn]] void fail(const std::string& reason) const { file_.fail(reason); }

 private:
  void fill(std::size_t size);
  void append(std::string_view chunk);

  Unpacker file_;
  OnProgress on_progress_;
  std::string utf16_;  // its byte-order mark, then any bytes short of a character; else empty
  std::string buffer_;
  std::size_t begin_ = 0;
  std::uint64_t position_ = 0;
  bool exhausted_ = false;
};

}  // namespace tenure::trace
