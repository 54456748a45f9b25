// Serving a plan to programs that keep to none: from threads, on any stream, through failures.
#include <cstring>
#include <thread>

#include "plan/training.hpp"
#include "support/cuda.hpp"
#include "support/heap_fault.hpp"
#include "support/nth_call_fails.hpp"

namespace tenure::test {
namespace {

// Each fills its blocks with a byte of its own, and hands some to whichever thread comes next.
TEST(PlannedUnderStress, ThreadsThatShareOnePlanKeepTheirBytes) {
  Random random(2);
  const Plan plan = make_plan(perfect_packing(random, 300, 20'000), {.time = {}});
  const auto planned = planned_allocator(open_source("host"), plan.buffers);
  struct Filled {
    Buffer buffer;
    std::string bytes;
  };
  std::mutex mutex;
  std::vector<Filled> passed;
  const auto work = [&](int number) {
    Random dice(number);
    for (int step = 0; step < 3000; ++step) {
      const std::size_t size = dice.log_uniform(1, 3000);
      Filled mine{Buffer(*planned, size), std::string(size, static_cast<char>(4 * step + number))};
      std::memcpy(mine.buffer.pointer(), mine.bytes.data(), size);
      std::unique_lock guard(mutex);
      passed.push_back(std::move(mine));
      if (passed.size() > 6) {
        const Filled theirs = dice.remove_one(passed);
        guard.unlock();
        ASSERT_EQ(std::memcmp(theirs.buffer.pointer(), theirs.bytes.data(), theirs.bytes.size()),
                  0);
      }
    }
  };
  { const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)}; }
  planned->check();
  passed.clear();
  EXPECT_EQ(planned->stats().live_bytes, 0U);
  EXPECT_GT(stat_of(*planned, "planned_allocations"), 0U);
  EXPECT_GT(stat_of(*planned, "blocked_requests"), 0U);
  EXPECT_EQ(stat_of(*planned, "planned_allocations") + stat_of(*planned, "fallback_allocations"),
            9000U);
}

// The stand-in fails the test if two writes to the same bytes have no order.
TEST(PlannedUnderStress, WorkOnAnyStreamsIsOrdered) {
  Random random(4);
  const Plan plan = make_plan(perfect_packing(random, 60, 8000), {.time = {}});
  for (const char* source : {"cuda:0", "pinned"}) {
    const std::array<TestStream, 3> streams;
    const auto planned = planned_allocator(open_source(source), plan.buffers);
    planned->register_stream(streams[0]);
    std::vector<std::pair<Block, Stream>> live;
    for (int step = 0; step < 600; ++step) {
      const std::size_t size = random.log_uniform(2, 2000);
      const Stream stream = streams[random.below(3)];
      const Block block = planned->allocate(size, stream);
      fill(Region{planned->place(), block.address, size}, 1, stream);
      if (const Stream other = streams[random.below(3)]; random.one_in(5)) {
        synchronize(planned->place(), stream);
        planned->mark_used(block, other);
        fill(Region{planned->place(), block.address, size}, 2, other);
      }
      for (live.emplace_back(block, stream); live.size() > random.below(5);) {
        const auto [freed, its_stream] = random.remove_one(live);
        ASSERT_TRUE(planned->free(freed, its_stream));
      }
    }
    synchronize(planned->place());
    planned->check();
    planned->retire_stream(streams[0]);
    EXPECT_GT(stat_of(*planned, "planned_allocations"), 100U);
    EXPECT_GT(stat_of(*planned, "fallback_allocations"), 100U);
  }
}

// Whatever was refused, it is sound and empty, and serves the next step from its plan.
void expect_recovered(Allocator& planned) {
  planned.check();
  EXPECT_EQ(planned.stats().live_bytes, 0U);
  const std::uint64_t before = stat_of(planned, "planned_allocations");
  train_step(planned, 64);
  EXPECT_EQ(stat_of(planned, "planned_allocations"), before + requests_per_step);
}

// The first call is for the plan's storage, and the others are the fallback pool's.
TEST(PlannedUnderStress, LosesNothingWhenTheSourceFails) {
  for (const Fault fault : {Fault::refusal, Fault::exception}) {
    std::size_t nth = 0;
    for (bool fired = true; fired;) {
      const std::shared_ptr<Source> memory = open_source("host");
      const auto source = std::make_shared<NthCallFails>(memory, ++nth, fault);
      std::shared_ptr<Allocator> planned;
      try {
        planned = planned_allocator(source, training_plan());
        train_step(*planned, 2000);
      } catch (const std::exception&) {
        EXPECT_TRUE(source->fired());
      }
      fired = source->fired();
      EXPECT_EQ(planned != nullptr, nth > 1);
      if (planned) {
        expect_recovered(*planned);
      }
      planned.reset();
      EXPECT_EQ(memory->meter().used(), 0U);
    }
    EXPECT_GT(nth, 2U);
  }
}

TEST(PlannedUnderStress, LosesNothingWhenTheHeapFails) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer has its own operator new";
  }
  const Lifetimes& plan = training_plan();
  for (const char* name : {"cuda:0", "pinned"}) {
    const std::shared_ptr<Source> source = open_source(name);
    for (std::size_t calls = 0, fired = 1; fired != 0; ++calls) {
      std::shared_ptr<Allocator> planned;
      try {
        const HeapFault fault(calls);
        planned = planned_allocator(source, plan);
        train_step(*planned, 64, [&](int layer) { Buffer(*planned, layer == 4 ? MiB : 0); });
        fired = HeapFault::fired() ? 1 : 0;
      } catch (const std::exception&) {
        ASSERT_TRUE(HeapFault::fired());
      }
      if (planned) {
        expect_recovered(*planned);
      }
      planned.reset();
      ASSERT_EQ(source->meter().used(), 0U) << calls;
    }
  }
}

}  // namespace
}  // namespace tenure::test
