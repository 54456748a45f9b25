#include "ranges/interval_map.hpp"

#include <gtest/gtest.h>

#include "support/random.hpp"

namespace tenure::test {
namespace {

TEST(IntervalMap, MatchesAValueForEachOffset) {
  constexpr std::size_t length = 64;
  Random random(1);
  IntervalMap<int> map;
  std::vector<int> model(length);  // 0 is no value
  const auto draw = [&] {
    const std::size_t offset = random.below(length);
    return Range{offset, 1 + random.below(std::min<std::size_t>(length - offset, 20))};
  };
  for (int step = 0; step < 3000; ++step) {
    const Range range = draw();
    const int value = 1 + static_cast<int>(random.below(3));
    if (random.one_in(20)) {
      map.erase_if([&](int other) { return other == value; });
      std::replace(model.begin(), model.end(), value, 0);
    } else {
      map.assign(range, value);
      std::fill_n(&model[range.offset], range.size, value);
    }
    std::vector<int> seen(length);
    map.visit({0, length}, [&](Range part, int found) {
      EXPECT_TRUE(part.offset == 0 || seen[part.offset - 1] != found) << "not merged";
      std::fill_n(&seen[part.offset], part.size, found);
      return true;
    });
    ASSERT_EQ(seen, model);

    const Range within = draw();
    const std::size_t size = 1 + random.below(6);
    const int* const end = model.data() + within.end();
    const int* const first = std::search_n(end - within.size, end, size, 1, std::not_equal_to());
    const auto expected = static_cast<std::uint64_t>(first - model.data());
    std::size_t steps = length;
    ASSERT_EQ(map.first_gap(
                  within, size, [](int found) { return found == 1; }, steps),
              first != end ? std::optional(Range{expected, size}) : std::nullopt);
  }
}

}  // namespace
}  // namespace tenure::test
