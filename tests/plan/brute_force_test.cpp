// On tiny problems, the planner and its search alone agree with trying everything.
#include <gmock/gmock.h>

#include "plan/problems.hpp"
#include "plan/search.hpp"

namespace tenure::test {
namespace {

// Tries every offset of every buffer from `next` on.
bool fits_somehow(Lifetimes& buffers, std::size_t capacity, std::size_t next = 0) {
  if (next == buffers.size()) {
    return true;
  }
  Lifetime& buffer = buffers[next];
  const std::optional<std::size_t> fixed = buffer.offset;
  bool fits = false;
  for (std::size_t at = fixed.value_or(0); !fits && at + buffer.size <= capacity;
       at += fixed ? capacity + 1 : buffer.alignment) {
    buffer.offset = at;
    fits = true;
    for (std::size_t other = 0; fits && other < next; ++other) {
      fits = !collide(buffers[other], buffer);
    }
    fits = fits && fits_somehow(buffers, capacity, next + 1);
  }
  buffer.offset = fixed;
  return fits;
}

bool fits_by_brute_force(Lifetimes buffers, std::size_t capacity) {
  std::stable_sort(buffers.begin(), buffers.end(), [](const Lifetime& a, const Lifetime& b) {
    return std::pair(!a.offset, a.lower) < std::pair(!b.offset, b.lower);
  });
  return fits_somehow(buffers, capacity);
}

enum class Constraints { none, same_alignment, alignments, alignments_and_offsets };

// Every moment is filled to the same load, which is what makes a problem hard.
Lifetimes tiny_problem(Random& random, Constraints constraints) {
  const std::size_t load = 5 + random.below(4);
  const std::size_t count = constraints == Constraints::none ? 12 : 4 + random.below(4);
  Lifetimes buffers;
  for (std::int64_t now = 0; buffers.size() < count; ++now) {
    std::size_t room = load;
    for (const Lifetime& buffer : buffers) {
      room -= buffer.upper > now ? buffer.size : 0;
    }
    for (; room > 0 && buffers.size() < count; room -= buffers.back().size) {
      Lifetime buffer{now, now + 1 + static_cast<std::int64_t>(random.below(3)),
                      std::min(room, 1 + random.below(4))};
      if (constraints != Constraints::none) {
        buffer.alignment = constraints == Constraints::same_alignment ? 3 : 1 + random.below(4);
      }
      if (constraints == Constraints::alignments_and_offsets && random.one_in(4)) {
        buffer.offset = random.below(4) * buffer.alignment;
      }
      buffers.push_back(buffer);
    }
  }
  return buffers;
}

// The heuristics solve most tiny problems, and would hide a search that misses plans.
bool fits_by_search(const Lifetimes& buffers, std::size_t capacity, std::uint64_t seed) {
  const plan::Division division = plan::divide(buffers, capacity);
  return division.least_height_bytes <= capacity &&
         std::all_of(division.parts.begin(), division.parts.end(), [&](const plan::Part& part) {
           plan::Effort effort;
           plan::Search search(part, seed);
           const plan::Search::Result result = search.run(capacity, 1'000'000, effort);
           EXPECT_NE(result, plan::Search::Result::gave_up);
           return result == plan::Search::Result::found;
         });
}

// Whether the optimum is above the lower bound.
bool compare_with_brute_force(const Lifetimes& buffers, std::uint64_t seed) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  const Plan best = make_plan(buffers, {.time = no_hurry});
  if (best.status == PlanStatus::impossible) {
    Lifetimes fixed = buffers;
    std::erase_if(fixed, [](const Lifetime& buffer) { return !buffer.offset; });
    EXPECT_TRUE(any_collide(fixed));
    return false;
  }
  const std::size_t height = best.height_bytes;
  EXPECT_EQ(best.status, PlanStatus::optimal);
  EXPECT_TRUE(fits_by_brute_force(best.buffers, height));  // all fixed, so this checks them
  EXPECT_TRUE(fits_by_search(buffers, height, seed));
  if (height == best.lower_bound_bytes) {
    return false;
  }
  EXPECT_FALSE(fits_by_brute_force(buffers, height - 1));
  EXPECT_FALSE(fits_by_search(buffers, height - 1, seed));
  EXPECT_TRUE(make_plan(buffers, {.capacity = height, .time = no_hurry}).fits());
  EXPECT_EQ(make_plan(buffers, {.capacity = height - 1, .time = no_hurry}).status,
            PlanStatus::impossible);
  return true;
}

TEST(PlanAgainstBruteForce, AgreesOnTheLowestHeight) {
  for (const Constraints constraints :
       {Constraints::none, Constraints::same_alignment, Constraints::alignments,
        Constraints::alignments_and_offsets}) {
    int above_the_bound = 0;
    for (std::uint64_t seed = 0; seed < (constraints == Constraints::none ? 1000 : 150); ++seed) {
      Random random(seed);
      above_the_bound += compare_with_brute_force(tiny_problem(random, constraints), seed) ? 1 : 0;
    }
    EXPECT_GT(above_the_bound, 0);
  }
}

// Too large for brute force, but they are known to fit, and large enough for long jumps back.
TEST(PlanAgainstBruteForce, TheSearchNeverRulesOutAPerfectPacking) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    Random random(seed);
    Lifetimes buffers = perfect_packing(random, 40, 30);
    for (std::size_t holes = seed % 4; holes > 0; --holes) {
      random.remove_one(buffers);
    }
    EXPECT_TRUE(fits_by_search(buffers, 30, seed)) << seed;
  }
}

}  // namespace
}  // namespace tenure::test
