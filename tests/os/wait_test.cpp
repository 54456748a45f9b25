#include "os/wait.hpp"

#include <condition_variable>
#include <mutex>
#include <stdexcept>

#include <gtest/gtest.h>

#include "support/interrupt.hpp"

namespace tenure::test {
namespace {

using namespace std::chrono_literals;

TEST(Interrupt, EndsEachKindOfWait) {
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_lock lock(mutex);
  EXPECT_TRUE(is_interrupted([&] { interruptibly::wait(changed, lock, [] { return false; }); }));
  EXPECT_TRUE(lock.owns_lock());

  std::promise<void> promise;
  const std::shared_future<void> future = promise.get_future().share();
  EXPECT_TRUE(is_interrupted([&] { interruptibly::wait(future); }));
  EXPECT_TRUE(is_interrupted([&] { interruptibly::sleep_for(1h); }));
  EXPECT_TRUE(is_interrupted([&] { interruptibly::run([future] { future.wait(); }); }));
  promise.set_value();
}

TEST(Interrupt, ChecksWithoutTheLockAndMissesNoChange) {
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_lock lock(mutex);
  bool done = false;
  const InterruptScope scope([&] {
    EXPECT_FALSE(lock.owns_lock());
    EXPECT_FALSE(interruptible());
    done = true;
    return false;
  });
  EXPECT_TRUE(interruptibly::wait(changed, lock, [&] { return done; }));
  EXPECT_FALSE(interruptibly::wait(
      changed, lock, [] { return false; }, interruptibly::Clock::now() + 1ms));
  EXPECT_THROW(interruptibly::run([] { throw std::range_error("its own"); }), std::range_error);
}

TEST(Interrupt, LastsForItsScopeButSparesCleaningUp) {
  EXPECT_FALSE(interruptible());
  int checks = 0;
  const InterruptScope scope([&] { return ++checks == 1; });
  const auto job = [] {
    const Undo clean_up([] { EXPECT_NO_THROW(interruptibly::sleep_for(1ms)); });
    interruptibly::sleep_for(1h);
  };
  EXPECT_THROW(job(), Interrupted);
  EXPECT_THROW(check_interrupt(), Interrupted);
  EXPECT_EQ(checks, 1);
  const InterruptScope none;
  EXPECT_NO_THROW(check_interrupt());
}

}  // namespace
}  // namespace tenure::test
