// Keeps a forked child from allocating memory that is still its parent's. Every allocator has one.
// Thread-safe, and asking costs one load and one comparison.
#pragma once

#include <cstdint>
#include <string>

#include "os/lock.hpp"
#include "tenure/error.hpp"

namespace tenure {

class ForkGuard {
 public:
  explicit ForkGuard(bool survives_fork) noexcept
      : last_depth_(survives_fork ? ~std::uint32_t{0} : fork_depth()) {}

  bool inherited() const noexcept { return fork_depth() > last_depth_; }

  static Error refusal(const std::string& allocator) {
    return {ErrorCode::not_accessible,
            allocator + " belongs to the parent process: open a new allocator after fork"};
  }

 private:
  std::uint32_t last_depth_;  // of a process that may allocate
};

}  // namespace tenure
