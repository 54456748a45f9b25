// The library's own threads.
//
// They block every signal but those of a crash, from their first instruction: the program's signals
// are for its own threads, and a broken pipe must not end it.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

#include "base/undo.hpp"

namespace tenure {

// `name` is a literal of at most 15 bytes. Throws what `std::thread` does.
template <typename Work>
std::thread start_thread(const char* name, Work work) {
  sigset_t blocked;
  sigset_t earlier;
  ::sigfillset(&blocked);
  for (const int crash : {SIGILL, SIGBUS, SIGFPE, SIGSEGV, SIGABRT}) {
    ::sigdelset(&blocked, crash);
  }
  ::pthread_sigmask(SIG_BLOCK, &blocked, &earlier);
  const Undo restore([&] { ::pthread_sigmask(SIG_SETMASK, &earlier, nullptr); });
  return std::thread([name, work = std::move(work)] {
    ::pthread_setname_np(::pthread_self(), name);
    work();
  });
}

}  // namespace tenure
