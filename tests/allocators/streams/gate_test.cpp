// The gate's two ways in exclude each other. That takes a full barrier, which clang drops from an
// addition of 0 unless it is sequentially consistent.
#include "allocators/streams/gate.hpp"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include <gtest/gtest.h>

namespace tenure::test {
namespace {

TEST(ScratchGate, NobodyLocksItWhileTheSeatedThreadIsInside) {
  scratch::Tally tally;
  scratch::Gate gate(tally);
  std::atomic<std::uint64_t> passes = 0;  // changed only inside
  const std::jthread seated([&](const std::stop_token& stop) {
    {
      const std::lock_guard guard(gate);
      gate.take_seat();
    }
    while (!stop.stop_requested()) {
      if (scratch::Gate::Seat* const seat = gate.seat()) {
        seat->enter();
        if (tally.try_add(1) && gate.seat() == seat) {
          passes.store(passes.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        }
        seat->leave();
      }
    }
  });
  while (passes == 0) {
    std::this_thread::yield();
  }
  int overlaps = 0;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  while (std::chrono::steady_clock::now() < end) {
    const std::lock_guard guard(gate);
    const std::uint64_t before = passes.load(std::memory_order_relaxed);
    bool changed = false;
    for (int look = 0; look < 200; ++look) {
      changed = changed || passes.load(std::memory_order_relaxed) != before;
    }
    overlaps += changed ? 1 : 0;
  }
  EXPECT_EQ(overlaps, 0);
}

}  // namespace
}  // namespace tenure::test
