// Fails the Nth call of the source, or of `operator new`, for every N.
#include <array>

#include "allocators/persistent/fixture.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

// Each step may fail once. It must then have changed nothing, and work when tried again.
void run_with_retries(PersistentPool& pool) {
  const auto attempt = [&](const auto& step) {
    const PersistentReport before = pool.report();
    try {
      step();
    } catch (const std::exception&) {
      pool.check();
      EXPECT_EQ(pool.report(), before);
      step();
    }
  };
  std::array<SliceHandle, 8> held;
  for (std::size_t i = 0; i < held.size(); ++i) {
    attempt([&] { held[i] = pool.reserve_or_allocate(100 * (i + 1)); });
  }
  {
    const DryRun guard(pool);
    attempt([&] { held[0] = pool.allocate(1000); });
    attempt([&] { held[0].region(); });
    attempt([&] { held[1] = pool.allocate(2000); });
    held[1] = {};
  }
  attempt([&] { static_cast<void>(pool.allocator()->allocate(2000)); });

  Capture capture(pool);
  attempt([&] { held[2] = pool.reserve_or_allocate(3000); });
  attempt([&] { held[3] = capture.finish().at(0); });
  FailureMarks marks(pool);
  attempt([&] { marks.mark(held[2].binding(), {Error(ErrorCode::io, "lost"), "load"}); });
  attempt([&] { marks.note_write(held[2].binding(10, 10)); });
  EXPECT_TRUE(marks.find(held[3].binding(20, 1)));
  pool.cleanup();
  EXPECT_EQ(pool.usage(), (PersistentUsage{7, 8600, 0, 8600}));
}

TEST(PersistentFaults, SurviveEachFailingSourceCall) {
  for (const Fault fault : {Fault::refusal, Fault::exception}) {
    std::size_t calls = 0;
    for (bool fired = true; fired; ++calls) {
      const auto source = std::make_shared<RecordingSource>();
      source->fail_after(calls, fault);
      {
        PersistentPool pool(source, {.alignment = 4});
        run_with_retries(pool);
      }
      EXPECT_EQ(source->bytes_out(), 0U);
      fired = source->fired();
    }
    EXPECT_EQ(calls, 12U);
  }
}

TEST(PersistentFaults, SurviveEachFailingHeapAllocation) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer owns operator new";
  }
  std::size_t calls = 0;
  for (bool fired = true; fired; ++calls) {
    const auto source = null_source();
    {
      PersistentPool pool(source, {.alignment = 4});
      const HeapFault fault(calls);
      run_with_retries(pool);
      fired = HeapFault::fired();
    }
    EXPECT_EQ(source->meter().used(), 0U);
  }
  EXPECT_GT(calls, 30U);
}

TEST(PersistentFaults, CannotReachAReuseWhichUsesNoHeap) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer owns operator new";
  }
  PersistentPool pool(null_source());
  EXPECT_TRUE(pool.allocate(100));
  const HeapFault fault(0);
  pool.resolve(pool.try_reserve(100).binding());
  EXPECT_FALSE(HeapFault::fired());
}

}  // namespace
}  // namespace tenure::test
