#include "ranges/range_allocator.hpp"

#include <gtest/gtest.h>

#include "support/extents.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

RangeId take(RangeAllocator& ranges, std::uint64_t size) {
  return ranges.allocate(size).value();
}

TEST(RangeAllocator, ServesARequestThatFillsMostOfAnOddSizedRange) {
  for (const bool closed : {false, true}) {
    RangeAllocator ranges({0, closed ? 0U : 699'050U});
    if (closed) {
      ranges.add_span({0, 699'050});
    }
    EXPECT_EQ(ranges.range(take(ranges, 664'908)), (Range{0, 664'908}));
    EXPECT_FALSE(ranges.allocate(34'143));
    EXPECT_EQ(ranges.range(take(ranges, 34'142)), (Range{664'908, 34'142}));
    EXPECT_FALSE(ranges.allocate(1));
    ranges.check();
  }
}

TEST(RangeAllocator, UsesAll64Bits) {
  const std::uint64_t most = ~std::uint64_t{0};
  RangeAllocator ranges({0, most});
  const RangeId large = take(ranges, most - 1);
  EXPECT_EQ(ranges.range(take(ranges, 1)).offset, most - 1);
  ranges.free(large);
  EXPECT_FALSE(ranges.allocate(most));
  EXPECT_EQ(ranges.range(take(ranges, most - 1)).offset, 0U);
}

TEST(RangeAllocator, FindsTheOneHoleThatFitsAmongManyOfNearlyItsSize) {
  RangeAllocator ranges;
  ranges.add_span({0, 1'000'001});
  for (std::uint64_t i = 1; i <= 100; ++i) {
    ranges.add_span({i << 32, 1'000'000});
  }
  EXPECT_EQ(ranges.range(take(ranges, 1'000'001)).offset, 0U);
}

TEST(RangeAllocator, NeverMergesAcrossSpans) {
  RangeAllocator ranges;
  ranges.add_span({0, 10});
  ranges.add_span({10, 10});
  const RangeId first = take(ranges, 10);
  ranges.free(take(ranges, 10));
  ranges.free(first);
  EXPECT_FALSE(ranges.allocate(11));
  EXPECT_TRUE(ranges.is_whole_span(ranges.find(10)));
}

TEST(RangeAllocator, TakesSeveralPartsOfOneHoleInRisingOrder) {
  RangeAllocator ranges;
  ranges.add_span({0, 100});
  const RangeId hole = ranges.find(100);
  ranges.prepare(2);
  const RangeId low = ranges.take(hole, {10, 5}, 7);
  const RangeId high = ranges.take(hole, {90, 10}, 8);
  ranges.check();
  EXPECT_TRUE(ranges.is_taken(low, 7));
  EXPECT_FALSE(ranges.is_taken(low, 8));
  EXPECT_EQ(ranges.range(ranges.find(11)), (Range{15, 75}));
  ranges.free(low);
  ranges.free(high);
  EXPECT_FALSE(ranges.is_taken(low, 7));
  EXPECT_EQ(ranges.range(ranges.find(1)), (Range{0, 100}));
}

// The smallest hole that fits, the lowest among equals, and else the tail.
std::optional<std::uint64_t> best_fit(const Extents& taken, std::uint64_t size,
                                      std::uint64_t capacity) {
  std::optional<Range> best;
  std::uint64_t free_from = 0;
  for (const auto& [offset, end] : taken.ends()) {
    if (offset - free_from >= size && (!best || offset - free_from < best->size)) {
      best = Range{free_from, offset - free_from};
    }
    free_from = end;
  }
  if (!best && capacity - free_from < size) {
    return std::nullopt;
  }
  return best ? best->offset : free_from;
}

TEST(RangeAllocator, AgreesWithAPlainBestFit) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Random random(seed);
    const std::uint64_t capacity = std::uint64_t{1000} << 5 * seed;
    RangeAllocator ranges({0, capacity});
    Extents model;
    std::vector<RangeId> live;
    for (int step = 0; step < 3000; ++step) {
      if (live.size() > random.below(120)) {
        const RangeId id = random.remove_one(live);
        model.remove(ranges.range(id).offset);
        ranges.free(id);
        continue;
      }
      const std::uint64_t size = random.log_uniform(1, capacity / 4);
      const std::optional<RangeId> id = ranges.allocate(size);
      ASSERT_EQ(id ? std::optional(ranges.range(*id).offset) : std::nullopt,
                best_fit(model, size, capacity));
      if (id) {
        ASSERT_TRUE(model.add(ranges.range(*id).offset, size));
        live.push_back(*id);
      }
      ranges.check();
    }
  }
}

}  // namespace
}  // namespace tenure::test
