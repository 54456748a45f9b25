// Fails the Nth call, for every N. The strict driver checks for leaks as each run ends.
#include <sys/resource.h>

#include <fstream>

#include <gtest/gtest.h>

#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/heap_fault.hpp"
#include "support/pools.hpp"
#include "support/sanitizers.hpp"
#include "support/strict_source.hpp"

namespace tenure::test {
namespace {

// It grows, stitches with a shortfall, trims, and fills a trimmed hole. A request that fails must
// change nothing, and work when tried again. It allocates nothing on the heap itself.
void run_workload(Pool& pool) {
  const auto allocate = [&](std::size_t size) {
    const Stats before = pool.stats();
    try {
      return pool.allocate(size);
    } catch (const std::exception&) {
      pool.check();
      EXPECT_EQ(pool.stats().live_bytes, before.live_bytes);
      EXPECT_LE(pool.stats().reserved_bytes, before.reserved_bytes);
      return pool.allocate(size);
    }
  };
  std::array<Block, 40> blocks;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = allocate(i < 6 ? 7 * MiB : 1000);
  }
  for (std::size_t i = 0; i < blocks.size(); i += 2) {
    pool.free(blocks[i]);
  }
  pool.free(allocate(30 * MiB));
  try {
    pool.trim();
  } catch (const std::bad_alloc&) {
    pool.trim();
  }
  allocate(5 * MiB);
  allocate(20 * MiB);
}

TEST(PoolFaults, EveryDriverCallMayFail) {
  for (const Fault fault : {Fault::refusal, Fault::exception}) {
    for (const std::size_t limit : {unlimited, 64 * MiB}) {
      for (const bool can_stitch : {true, false}) {
        std::size_t calls = 0;
        for (bool fired = true; fired; ++calls) {
          const auto source = std::make_shared<StrictSource>(can_stitch);
          Pool pool(source, {.limit = limit});
          source->driver().fail_after(calls, fault);
          run_workload(pool);
          fired = source->driver().fired();
          pool.check();
          ASSERT_EQ(pool.stats().reserved_bytes, source->driver().physical_bytes()) << calls;
          ASSERT_EQ(pool.stats().reserved_bytes, source->meter().used()) << calls;
        }
        EXPECT_GT(calls, 80U);
      }
    }
  }
}

TEST(PoolFaults, AFailureInTheMiddleOfGrowingTakesBackEveryPage) {
  for (std::size_t calls = 0; calls < 2 * 8 + 1; ++calls) {
    const auto source = std::make_shared<StrictSource>();
    Pool pool(source);
    const Buffer held(pool, 2 * MiB);
    source->driver().fail_after(calls, Fault::exception);
    EXPECT_THROW(Buffer(pool, 16 * MiB), Error);
    EXPECT_EQ(source->driver().physical_bytes(), 2 * MiB);
    EXPECT_TRUE(pool.try_allocate(16 * MiB));
  }
}

TEST(PoolFaults, MakesDoWithFewerAddressesAndSaysSo) {
  const auto source = std::make_shared<StrictSource>();
  source->driver().refuse_reservations_above(40 * MiB);
  Pool pool(source);
  const Buffer held(pool, 20 * MiB);
  EXPECT_THAT([&] { Buffer(pool, 20 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "address space is 28.00 MiB"));
}

TEST(PoolFaults, EveryHeapAllocationMayFail) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer owns operator new; the release build runs this";
  }
  for (const char* spec : {"sim", "shm", "host", "sim(virtual_memory=off)"}) {
    std::size_t calls = 0;
    for (bool fired = true; fired; ++calls) {
      const std::shared_ptr<Source> source = open_source(spec);
      {
        Pool pool(source);
        {
          const HeapFault fault(calls);
          run_workload(pool);
          fired = HeapFault::fired();
        }
        pool.check();
        ASSERT_EQ(pool.stats().reserved_bytes, source->meter().used()) << spec << calls;
      }
      ASSERT_EQ(source->meter().used(), 0U);
    }
    EXPECT_GT(calls, 10U);
  }
}

TEST(PoolFaults, WorksInALimitedAddressSpace) {
  if (TENURE_SANITIZED) {
    GTEST_SKIP() << "a sanitizer needs terabytes of addresses; the release build runs this";
  }
  EXPECT_TRUE(holds_in_child([] {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{pages * 4096 + 2 * GiB, RLIM_INFINITY};
    ::setrlimit(RLIMIT_AS, &limit);
    Pool pool(host_source());
    return pool.try_allocate(GiB) && !pool.try_allocate(3 * GiB) &&
           host_source()->try_allocate(400 * MiB);
  }));
}

}  // namespace
}  // namespace tenure::test
