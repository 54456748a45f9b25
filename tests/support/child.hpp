// Runs a check in a forked child of the test.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace tenure::test {

// False too if the child throws, crashes or hangs.
inline bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    try {
      ::_exit(check() ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }
  int status = -1;
  return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace tenure::test
