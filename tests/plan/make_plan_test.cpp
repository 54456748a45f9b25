#include <sstream>

#include "plan/problems.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

// Five bytes are live at most, and it needs six.
Lifetimes tangle() {
  return {{0, 3, 3}, {0, 1, 2}, {1, 2, 1}, {1, 4, 1}, {2, 5, 1},
          {3, 5, 1}, {3, 4, 2}, {4, 6, 3}, {5, 6, 2}};
}

// Nobody finds its one perfect packing at once.
Lifetimes hard_problem() {
  Random random(7);
  return perfect_packing(random, 3000, 1 << 20);
}

TEST(MakePlan, FitsTightProblemsThatDefeatTheHeuristics) {
  int defeated = 0;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    Random random(seed);
    const Lifetimes buffers = perfect_packing(random, 150, 1024);
    defeated += make_plan(buffers, {.capacity = 1024, .time = {}}).fits() ? 0 : 1;
    const Plan plan = make_plan(buffers, {.capacity = 1024, .time = no_hurry, .threads = 2});
    EXPECT_EQ(plan.status, PlanStatus::optimal);
    EXPECT_EQ(plan.height_bytes, 1024U);
    EXPECT_FALSE(any_collide(plan.buffers));
  }
  EXPECT_GT(defeated, 0);
}

TEST(MakePlan, GivesTheSamePlanEachTimeOnSeveralThreads) {
  Random random(3);
  const Lifetimes buffers = perfect_packing(random, 150, 1024);
  const Plan first = make_plan(buffers, {.time = no_hurry, .threads = 3});
  for (int again = 0; again < 3; ++again) {
    EXPECT_EQ(make_plan(buffers, {.time = no_hurry, .threads = 3}).buffers, first.buffers);
  }
}

TEST(MakePlan, TellsProvedImpossibleFromNoneFoundInTime) {
  const Plan overloaded = make_plan(tangle(), {.capacity = 4});
  EXPECT_EQ(overloaded.status, PlanStatus::impossible);
  EXPECT_EQ(overloaded.reason, "5 bytes are live at once");

  const Plan searched = make_plan(tangle(), {.capacity = 5, .time = no_hurry});
  EXPECT_EQ(searched.status, PlanStatus::impossible);
  EXPECT_EQ(searched.lower_bound_bytes, 5U);

  const Plan hurried = make_plan(tangle(), {.capacity = 5, .time = {}});
  EXPECT_EQ(hurried.status, PlanStatus::not_found);
  EXPECT_GT(verify_plan(hurried.buffers), 5U);
}

TEST(MakePlan, StopsWhenToldToWithItsBestPlanSoFar) {
  PlanProgress last;
  const Plan plan = make_plan(hard_problem(), {.time = no_hurry, .progress = [&](auto now) {
                                                 last = now;
                                                 return now.height_bytes == 0;
                                               }});
  EXPECT_EQ(plan.status, PlanStatus::found);
  EXPECT_EQ(last.lower_bound_bytes, 1U << 20);
  EXPECT_LE(verify_plan(plan.buffers), last.height_bytes);
}

TEST(MakePlan, PassesOnWhatItsCallbackThrows) {
  const PlanOptions options{.time = no_hurry,
                            .progress = [](auto) -> bool { throw std::logic_error("mine"); }};
  EXPECT_THROW(make_plan(hard_problem(), options), std::logic_error);
}

TEST(MakePlan, HonoursAlignmentsAndFixedOffsetsAmongThousands) {
  Random random(1);
  Lifetimes buffers = hard_problem();
  for (Lifetime& buffer : buffers) {
    buffer.alignment = 1 + random.below(100);
  }
  buffers.push_back({100, 900, 5000, 8, 4096});
  const Plan plan = make_plan(buffers, {.time = std::chrono::milliseconds(30)});
  EXPECT_EQ(plan.buffers.back().offset, 4096U);
  EXPECT_EQ(verify_plan(plan.buffers), plan.height_bytes);
}

TEST(MakePlan, TakesEmptyAndExtremeProblems) {
  EXPECT_EQ(make_plan({}).status, PlanStatus::optimal);
  EXPECT_EQ(make_plan(Lifetimes{{0, 5, 0}, {2, 2, 8}, {0, 5, 3}}).height_bytes, 8U);
  constexpr std::int64_t end = std::numeric_limits<std::int64_t>::max();
  constexpr std::size_t huge = std::size_t{1} << 61;
  const Lifetimes vast{{-end, 1, huge + 1}, {0, 3, huge}, {2, end, huge - 1, 2}};
  EXPECT_EQ(make_plan(vast, {.time = no_hurry}).height_bytes, 2 * huge + 1);
  EXPECT_TRUE(make_plan(vast, {.capacity = unlimited}).fits());
}

TEST(MakePlan, AdmitsItsOwnPlanOfAlmost63Bits) {
  constexpr std::size_t huge = std::size_t{3} << 60;
  const Plan plan = make_plan(Lifetimes{{0, 2, huge, 257}, {1, 3, huge, 256}});
  EXPECT_EQ(make_plan(plan.buffers).buffers, plan.buffers);
}

TEST(MakePlan, RefusesBuffersThatMakeNoSense) {
  const std::vector<std::pair<Lifetime, const char*>> cases{
      {{5, 4, 1}, "buffer 1: the lifetime is reversed"},
      {{0, 1, 1, 0}, "the alignment is 0"},
      {{0, 1, 1, 4, 6}, "not a multiple of the alignment"},
      {{0, 1, unlimited / 2}, "overflows"},
      {{0, 1, 1, 1, unlimited}, "overflows"},
  };
  for (const auto& each : cases) {
    const Lifetimes buffers{{0, 1, 1}, each.first};
    EXPECT_THAT([&] { make_plan(buffers); }, fails_with(ErrorCode::invalid_argument, each.second));
  }
}

TEST(MakePlan, NamesFixedOffsetsThatCollide) {
  const Plan plan = make_plan(Lifetimes{{0, 2, 8, 1, 0}, {0, 9, 1}, {1, 3, 8, 1, 7}});
  EXPECT_EQ(plan.status, PlanStatus::impossible);
  EXPECT_THAT(plan.reason, testing::ContainsRegex("buffer 0 .* and buffer 2 .* overlap"));
  std::ostringstream text;
  text << plan;
  EXPECT_THAT(text.str(), testing::HasSubstr("impossible"));
}

TEST(VerifyPlan, AgreesWithComparingAllPairs) {
  Random random(5);
  int valid = 0;
  for (int round = 0; round < 1000; ++round) {
    Lifetimes buffers;
    for (int i = 0; i < 5; ++i) {
      const auto lower = static_cast<std::int64_t>(random.below(5));
      buffers.push_back({lower, lower + static_cast<std::int64_t>(random.below(4)), random.below(5),
                         1, random.below(8)});
    }
    if (any_collide(buffers)) {
      EXPECT_THAT([&] { verify_plan(buffers); },
                  fails_with(ErrorCode::invalid_argument, "overlap"));
    } else {
      valid += verify_plan(buffers) > 0 ? 1 : 0;
    }
  }
  EXPECT_GT(valid, 200);
  EXPECT_LT(valid, 800);
}

TEST(VerifyPlan, RefusesMissingMisalignedAndWrappingOffsets) {
  const std::vector<std::pair<Lifetime, const char*>> cases{{{0, 1, 4}, "has no offset"},
                                                            {{0, 1, 4, 4, 2}, "misaligned"},
                                                            {{0, 1, 4, 1, unlimited}, "64 bits"}};
  for (const auto& each : cases) {
    EXPECT_THAT(
        [&] {
          verify_plan({&each.first, 1});
        },
        fails_with(ErrorCode::invalid_argument, each.second));
  }
}

}  // namespace
}  // namespace tenure::test
