// The process's resident set size, cheap enough to poll. Thread-safe.
//
// It keeps a descriptor, which the program may close or reuse. Only the program's own threads open
// one: a background thread that did would race with the program's `dup2`.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include "os/lock.hpp"

namespace tenure {

class ResidentSet {
 public:
  ResidentSet() = default;
  ResidentSet(const ResidentSet&) = delete;
  ResidentSet& operator=(const ResidentSet&) = delete;
  ~ResidentSet();

  // 0 where /proc is hidden, and on the background thread until another has asked.
  std::size_t bytes() noexcept;

 private:
  bool has_file() const noexcept;
  bool try_open() noexcept;

  Lock lock_;
  int descriptor_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  std::uint32_t fork_depth_ = 0;
};

}  // namespace tenure
