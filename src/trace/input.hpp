// The bytes of a file or of standard input, unpacked if they are gzip, and read as they are needed.
// Every failure is an `Error` that starts with the file's name. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/error.hpp"

struct gzFile_s;

namespace tenure::trace {

// In bytes of the file as it is stored; for a pipe, in unpacked bytes and with a total of 0.
using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

class Input {
 public:
  // "-" is standard input.
  explicit Input(const std::string& path, OnProgress on_progress = {});

  // The next `size` bytes, or all that are left if that is fewer. Valid until the next `peek`.
  std::string_view peek(std::size_t size) {
    if (size > end_ - begin_) [[unlikely]] {
      fill(size);
    }
    return {buffer_.data() + begin_, std::min(size, end_ - begin_)};
  }

  // No more than `peek` returned.
  void skip(std::size_t size) noexcept {
    begin_ += size;
    position_ += size;
  }

  // In unpacked bytes.
  std::uint64_t position() const noexcept { return position_; }

  [[noreturn]] void fail(const std::string& reason,
                         ErrorCode code = ErrorCode::invalid_argument) const;

 private:
  struct Closer {
    void operator()(gzFile_s* file) const noexcept;
  };

  void fill(std::size_t size);

  std::string name_;
  OnProgress on_progress_;
  std::uint64_t stored_size_ = 0;
  std::unique_ptr<gzFile_s, Closer> file_;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t position_ = 0;
  bool exhausted_ = false;
};

}  // namespace tenure::trace
