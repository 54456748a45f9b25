// An owned file descriptor, and the errors of system calls.
#pragma once

#include <cerrno>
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

// Of a system call that returns 0 or sets errno: 0 or that. It is made again after a signal.
template <typename Call>
int error_of(Call call) noexcept {
  while (call() != 0) {
    if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

// "<action>: No such file or directory"
Error system_error(ErrorCode code, const std::string& action, int error_number);

}  // namespace tenure
