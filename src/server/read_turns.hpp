// Where the idle threads of a session wait for their turn to read its socket.
//
// A message wakes one of them, and no other is woken until that one passes the turn on. So a call
// costs one wake-up, however many threads there are. Thread-safe.
#pragma once

#include "os/uninherited_file.hpp"

namespace tenure::server {

class ReadTurns {
 public:
  // `process` is the client's pidfd, or none. Both must outlive this. Throws `io`.
  ReadTurns(const UninheritedFile& socket, const UninheritedFile& process);

  // Waits for the turn. False once the process has gone or `end` was called, and from then on
  // nobody waits.
  bool wait() const noexcept;

  void pass_on() const noexcept;
  void end() const noexcept;

 private:
  bool watch(int operation, const UninheritedFile& file) const noexcept;

  const UninheritedFile& socket_;
  const UninheritedFile epoll_;
  const UninheritedFile ended_;  // an eventfd
};

}  // namespace tenure::server
