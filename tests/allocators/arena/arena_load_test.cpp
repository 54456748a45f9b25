// The arena under random work, threads and failures.
#include <malloc.h>

#include <thread>

#include "support/extents.hpp"
#include "support/heap_fault.hpp"
#include "support/nth_call_fails.hpp"
#include "support/random.hpp"
#include "support/sanitizers.hpp"
#include "tenure/arena.hpp"
#include "tenure/null.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

std::size_t largest_gap(const Extents& taken, std::size_t size) {
  std::size_t largest = 0;
  std::size_t end = 0;
  for (const auto& [offset, next_end] : taken.ends()) {
    largest = std::max(largest, offset - std::exchange(end, next_end));
  }
  return std::max(largest, size - end);
}

void compare_with_model(const Arena& arena, std::uint64_t seed) {
  const std::size_t page = arena.page_size();
  const std::size_t capacity = arena.pages() * page;
  Random random(seed);
  Extents taken;
  std::vector<ArenaBuffer> buffers;
  std::size_t live = 0;
  for (int step = 0; step < 4000; ++step) {
    if (!buffers.empty() && random.below(100) < 42) {
      const ArenaBuffer gone = random.remove_one(buffers);
      taken.remove(gone.offset());
      live -= gone.size();
      continue;
    }
    const std::size_t gap = largest_gap(taken, capacity);
    const std::size_t size = random.one_in(20)
                                 ? std::max<std::size_t>(gap + random.below(2), 1)
                                 : 1 + random.below(random.log_uniform(1, 300) * page);
    ASSERT_EQ(arena.largest_free_run(), gap);
    ArenaBuffer buffer = arena.try_allocate(size);
    ASSERT_EQ(static_cast<bool>(buffer), size <= gap) << "step " << step;
    if (buffer) {
      ASSERT_EQ(buffer.offset() % page, 0U);
      ASSERT_LE(buffer.offset() + size, capacity);
      ASSERT_TRUE(taken.add(buffer.offset(), (size + page - 1) / page * page));
      live += size;
      buffers.push_back(std::move(buffer));
    }
    ASSERT_EQ(arena.stats().live_bytes, live);
    if (step % 64 == 0) {
      arena.check();
    }
  }
  buffers.clear();
  EXPECT_EQ(arena.largest_free_run(), capacity);
}

TEST(ArenaModel, RefusesOnlyWhatFitsNoFreeRun) {
  for (const std::size_t page : {std::size_t{1}, 4 * KiB, 8 * KiB, GiB}) {
    compare_with_model(Arena(null_source(), 5000 * page, {.page_size = page}), page);
  }
}

TEST(ArenaModel, HoldsOnEverySourceAndOnAnotherAllocator) {
  const auto pool = std::make_shared<Pool>(host_source());
  for (const auto& source : {host_source(), shm_source(), sim_source(), allocator_source(pool)}) {
    compare_with_model(Arena(source, MiB, {.page_size = 256}), 1);
  }
  EXPECT_EQ(pool->stats().live_bytes, 0U);
}

// The holes share a size bin, and the only one that fits is the last that a search would reach.
TEST(ArenaModel, FindsTheOneHoleThatFitsAmongManyThatNearlyDo) {
  const Arena arena(null_source(), 100 * 1025 + 1, {.page_size = 1});
  std::vector<ArenaBuffer> holes;
  std::vector<ArenaBuffer> walls;
  for (int i = 0; i < 100; ++i) {
    holes.push_back(arena.allocate(i == 0 ? 1025 : 1024));
    walls.push_back(arena.allocate(1));
  }
  for (ArenaBuffer& hole : holes) {
    hole.reset();
  }
  EXPECT_EQ(arena.allocate(1025).offset(), 0U);
}

TEST(ArenaThreads, KeepTheirContentsAndTheLastBufferReleasesTheStorage) {
  const std::shared_ptr<Source> source = host_source();
  const auto work = [](std::optional<Arena> arena, char mark) {
    Random random(mark);
    std::vector<ArenaBuffer> buffers;
    for (int step = 0; step < 3000; ++step) {
      if (ArenaBuffer buffer = arena->try_allocate(random.log_uniform(1, 4096))) {
        std::fill_n(static_cast<char*>(buffer.host_pointer()), buffer.size(), mark);
        buffers.push_back(std::move(buffer));
      }
      if (buffers.size() > 40) {
        const View gone = random.remove_one(buffers);
        const std::string_view bytes(static_cast<char*>(gone.host_pointer()), gone.size());
        EXPECT_EQ(bytes.find_first_not_of(mark), bytes.npos);
      }
    }
    arena->check();
    arena.reset();
  };
  {
    std::vector<std::jthread> threads;
    const Arena arena(source, 128 * KiB, {.page_size = 64});
    for (const char mark : {'a', 'b', 'c'}) {
      threads.emplace_back(work, arena, mark);
    }
  }
  EXPECT_EQ(source->meter().used(), 0U);
}

TEST(ArenaFaults, AFailingSourceLeavesNothingBehind) {
  for (const Fault fault : {Fault::refusal, Fault::exception}) {
    const std::shared_ptr<Source> inner = sim_source();
    const auto source = std::make_shared<NthCallFails>(inner, 1, fault);
    EXPECT_ANY_THROW(Arena(source, MiB));
    EXPECT_EQ(inner->meter().used(), 0U);
    EXPECT_TRUE(Arena(source, MiB).try_allocate(MiB));
  }
}

TEST(ArenaFaults, AnyHeapAllocationMayFail) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer has its own operator new";
  }
  const std::shared_ptr<Source> source = sim_source();
  for (std::size_t calls = 0, fired = 1; fired != 0; ++calls) {
    std::optional<Arena> arena;
    std::array<View, 100> views;
    std::size_t made = 0;
    try {
      const HeapFault fault(calls);
      arena.emplace(source, 8 * MiB, ArenaOptions{.page_size = 64 * KiB});
      for (; made < views.size(); ++made) {
        views.at(made) = arena->allocate(1000);
      }
      fired = 0;
    } catch (const std::bad_alloc&) {
      ASSERT_LT(calls, 1000U);
    }
    if (arena) {
      arena->check();
      EXPECT_EQ(arena->stats().live_bytes, 1000 * made);
      EXPECT_TRUE(arena->try_allocate(1000));
    }
    arena.reset();
    views = {};
    ASSERT_EQ(source->meter().used(), 0U);
  }
}

TEST(ArenaBooks, TakeAtMost64BytesForEachLiveBuffer) {
  if (TENURE_SANITIZED) {
    GTEST_SKIP() << "the sanitizer has its own heap";
  }
  const auto heap = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
  for (const std::size_t count : {10'000, 100'000}) {
    std::vector<ArenaBuffer> buffers(count);
    Random random(count);
    const std::size_t before = heap();
    const Arena arena(null_source(), TiB);
    for (ArenaBuffer& buffer : buffers) {
      buffer = arena.allocate(random.log_uniform(256, 256 * KiB));
    }
    EXPECT_GE(heap() - before, 32 * count);
    for (std::size_t step = 0; step < 3 * count; ++step) {  // holes have books too
      ArenaBuffer& buffer = buffers[random.below(count)];
      buffer.reset();
      buffer = arena.allocate(random.log_uniform(256, 256 * KiB));
    }
    EXPECT_LE(heap() - before, 64 * count);
  }
}

TEST(ArenaWithManyBuffers, StillServesWhateverFits) {
  Arena arena(null_source(), 10 * MiB, {.page_size = 256});
  std::vector<ArenaBuffer> buffers(10 * MiB / 256);
  for (ArenaBuffer& buffer : buffers) {
    buffer = arena.allocate(256);
  }
  buffers[1000].reset();
  buffers[1001].reset();
  EXPECT_EQ(arena.largest_free_run(), 512U);
  buffers[1002].reset();
  EXPECT_EQ(arena.allocate(768).size(), 768U);
  arena.allocator()->check();
}

}  // namespace
}  // namespace tenure::test
