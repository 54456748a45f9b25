#include "os/thread.hpp"

#include <gtest/gtest.h>

namespace tenure::test {
namespace {

bool this_thread_blocks(int signal) {
  sigset_t mask;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return ::sigismember(&mask, signal) == 1;
}

TEST(Thread, LeavesTheProgramsSignalsToItsOwnThreads) {
  const bool before = this_thread_blocks(SIGTERM);
  start_thread("tenure-test", [] {
    EXPECT_TRUE(this_thread_blocks(SIGTERM));
    EXPECT_TRUE(this_thread_blocks(SIGPIPE));
    EXPECT_FALSE(this_thread_blocks(SIGSEGV));
  }).join();
  EXPECT_EQ(this_thread_blocks(SIGTERM), before);
}

}  // namespace
}  // namespace tenure::test
