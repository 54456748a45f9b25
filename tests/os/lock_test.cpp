#include "os/lock.hpp"

#include <mutex>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "support/child.hpp"

namespace tenure::test {
namespace {

TEST(Lock, ExcludesOtherThreads) {
  Lock lock;
  int count = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50'000; ++i) {
          const std::lock_guard guard(lock);
          ++count;
        }
      });
    }
  }
  EXPECT_EQ(count, 200'000);
}

TEST(Lock, IsFreeInAForkedChildWhateverOtherThreadsHeld) {
  Lock outer;
  Lock inner;
  int halves = 0;
  const std::jthread worker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::lock_guard first(outer);
      ++halves;
      const std::lock_guard second(inner);
      ++halves;
    }
  });
  const std::uint32_t depth = fork_depth();
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(holds_in_child([&] {
      return outer.try_lock() && inner.try_lock() && halves % 2 == 0 && fork_depth() == depth + 1;
    }));
  }
}

}  // namespace
}  // namespace tenure::test
