// An owned file descriptor, and the errors of system calls.
#pragma once

#include <string>
#include <utility>

#include "tenure/error.hpp"

namespace tenure {

class File {
 public:
  File() = default;
  explicit File(int descriptor) noexcept : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }

  ~File();

  explicit operator bool() const noexcept { return descriptor_ >= 0; }
  int descriptor() const noexcept { return descriptor_; }

  // Leaves it open.
  int release() noexcept { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_ = -1;
};

// "<action>: No such file or directory"
Error system_error(ErrorCode code, const std::string& action, int error_number);

}  // namespace tenure
