// The bytes of a file or of standard input, unpacked if they are gzip, within the limits on size.
// Every failure is an `Error` that starts with the file's name. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/error.hpp"

namespace tenure::trace {

class Unpacker {
 public:
  // "-" is standard input.
  explicit Unpacker(const std::string& path);
  ~Unpacker();

  // Valid until the next call, and empty only at the end. The first is short only if the file is.
  std::string_view next();

  const std::string& name() const noexcept { return name_; }
  std::uint64_t stored_position() const noexcept { return stored_read_ - waiting_.size(); }
  std::uint64_t stored_size() const noexcept { return stored_size_; }  // 0 for a pipe

  [[noreturn]] void fail(const std::string& reason,
                         ErrorCode code = ErrorCode::invalid_argument) const;

 private:
  class Descriptor;
  class Inflater;

  bool refill();
  std::string_view inflate();

  std::string name_;
  std::unique_ptr<Descriptor> file_;
  std::unique_ptr<Inflater> inflater_;
  std::vector<char> stored_;
  std::vector<char> unpacked_;
  std::string_view waiting_;  // in `stored_`
  bool ended_ = false;
  std::uint64_t stored_size_ = 0;
  std::uint64_t stored_read_ = 0;
  std::uint64_t given_ = 0;
};

}  // namespace tenure::trace
