// What the forked children of a process allocate, where they write no trace of their own.
//
// It lies in memory that they share with the process, so a child that is killed has counted too.
// Thread-safe, and without a lock.
#pragma once

#include <cstddef>

namespace tenure {

class Children {
 public:
  // Counts nothing if the system has no memory to share.
  Children() noexcept;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  // In a child, which has this much live beyond what it inherited.
  void report(std::size_t live_bytes) noexcept;

  // The largest sum of the peaks of children that ran at the same time.
  std::size_t peak_bytes() const noexcept;

 private:
  struct Shared;

  Shared* shared_ = nullptr;
};

}  // namespace tenure
