// The budgets alone, over sizes that are plain maps and evict in LRU order.
#include <deque>
#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "tiers/overlay_budget.hpp"

namespace tenure::test {
namespace {

class PlainSize final : public Occupant {
 public:
  PlainSize(TierBudget& budget, std::size_t size) : Occupant(size), budget_(budget) {
    budget.join(*this);
  }

  // Returns the slot of a new block, or `no_slot`.
  Slot put() {
    const TierBudget::Grant grant = budget_.grow(*this);
    const Slot slot = grant == TierBudget::Grant::admitted  ? admitted_
                      : grant == TierBudget::Grant::refused ? victim()
                                                            : no_slot;
    if (slot != no_slot) {
      budget_.clock().advance(block_size);
      use(slot);
    }
    return slot;
  }

  void put(std::size_t count) {
    while (count-- != 0) {
      put();
    }
  }

  void use(Slot slot) { used_at[slot] = budget_.clock().now(); }
  std::size_t bytes() const { return slots() * block_size; }

  std::size_t slots() const noexcept override { return used_at.size(); }

  Slot victim() noexcept override {
    Slot oldest = no_slot;
    for (const auto& [slot, time] : used_at) {
      oldest =
          !held.contains(slot) && (oldest == no_slot || time < used_at[oldest]) ? slot : oldest;
    }
    return oldest;
  }

  std::optional<Age> age(Slot slot) const noexcept override {
    return held.contains(slot) ? std::nullopt
                               : std::optional(budget_.clock().since(used_at.at(slot)));
  }

  Slot vacant_slot() const noexcept override {
    Slot slot = 0;
    while (used_at.contains(slot)) {
      ++slot;
    }
    return slot;
  }

  bool is_followed(Slot /*slot*/) const noexcept override { return false; }
  bool is_busy(Slot /*slot*/) override { return busy; }
  std::size_t reach() const noexcept override { return budget_.size() / block_size; }
  bool may_grow() const noexcept override { return true; }
  void admit(Slot slot) override { EXPECT_TRUE(used_at.emplace(admitted_ = slot, 0).second); }

  void surrender(Slot slot) override {
    EXPECT_FALSE(held.contains(slot));
    surrendered += used_at.erase(slot);
  }

  std::map<Slot, TierClock::Time> used_at;
  std::set<Slot> held;
  bool busy = false;
  std::size_t surrendered = 0;

 private:
  TierBudget& budget_;
  Slot admitted_ = no_slot;
};

class Budget : public testing::TestWithParam<bool> {
 protected:
  static constexpr std::size_t size = 6400;

  TierBudget counted{size};
  OverlayBudget overlaid{size};
  TierBudget& budget = GetParam() ? overlaid : counted;
};

TEST_P(Budget, ALoneSizeTakesExactlyItsSlotsFromZeroUpwards) {
  PlainSize only(budget, 300);
  for (Slot slot = 0; slot < 42; ++slot) {
    EXPECT_EQ(only.put(), slot % 21);
  }
}

TEST_P(Budget, SizesThatFitEvictNothing) {
  PlainSize large(budget, 400);
  PlainSize small(budget, 100);
  for (int round = 0; round < 8; ++round) {
    large.put(1);
    small.put(4);
  }
  EXPECT_EQ(large.bytes(), size / 2);
  EXPECT_EQ(small.bytes(), size / 2);
}

TEST_P(Budget, AnIdleSizeLosesItsOldestBlocksFirstAndAllInTheEnd) {
  for (const auto& [first, second] : {std::pair(100, 700), {700, 100}, {110, 130}}) {
    PlainSize idle(budget, first);
    idle.put(size / first);
    PlainSize busy(budget, second);
    busy.put(size / second / 3);
    EXPECT_FALSE(idle.used_at.contains(0));
    EXPECT_TRUE(idle.used_at.contains(static_cast<Slot>(size / first - 1)));
    EXPECT_EQ(busy.slots(), size / second / 3);
    busy.put(2 * size / second);
    EXPECT_EQ(busy.slots(), size / second);
    EXPECT_LT(idle.bytes(), second);
    budget.leave(idle);
    budget.leave(busy);
  }
}

TEST_P(Budget, BlocksInUseOutlastAFloodOfAnotherSize) {
  PlainSize kept(budget, 100);
  kept.put(64);
  PlainSize flood(budget, 200);
  for (int round = 0; round < 200; ++round) {
    for (Slot slot = 20; slot < 40; ++slot) {
      ASSERT_TRUE(kept.used_at.contains(slot)) << round;
      kept.use(slot);
    }
    flood.put(2);
  }
  EXPECT_EQ(kept.slots(), 20);
}

TEST_P(Budget, TwoBusySizesSettleInProportionToTheirTraffic) {
  PlainSize small(budget, 50);
  small.put(128);
  PlainSize large(budget, 150);
  const auto play = [&](int rounds) {
    for (small.surrendered = large.surrendered = 0; rounds-- != 0;) {
      small.put(1);
      large.put(1);
    }
  };
  play(200);
  play(200);
  EXPECT_NEAR(static_cast<double>(large.bytes()) / size, 0.75, 0.08);
  EXPECT_LT(small.surrendered + large.surrendered, 10);
}

TEST_P(Budget, HeldSlotsStayAndBusyOnesAreWaitedFor) {
  PlainSize first(budget, 3200);
  first.put(2);
  first.held = {0, 1};
  PlainSize second(budget, 100);
  EXPECT_EQ(budget.grow(second), TierBudget::Grant::refused);
  first.held = {0};
  first.busy = true;
  EXPECT_EQ(budget.grow(second), TierBudget::Grant::busy);
  first.busy = false;
  second.put(100);
  EXPECT_EQ(second.slots(), 32);
}

TEST_P(Budget, RandomTrafficOverlapsNothingAndWastesLittle) {
  std::mt19937 random(19);
  std::deque<PlainSize> sizes;
  for (const std::size_t block_size : {70, 100, 130}) {
    sizes.emplace_back(budget, block_size);
  }
  double used = 0;
  constexpr int rounds = 400;
  for (int round = 0; round < rounds; ++round) {
    PlainSize& one = sizes[random() % sizes.size()];
    one.put(random() % 20);
    if (const Slot slot = random() % 64; one.used_at.contains(slot)) {
      one.use(slot);
    }
    budget.check();
    std::map<std::size_t, std::size_t> ends;
    for (const PlainSize& size_of : sizes) {
      used += static_cast<double>(size_of.bytes()) / size / rounds;
      for (const auto& [slot, time] : size_of.used_at) {
        ASSERT_TRUE(
            ends.emplace(slot * size_of.block_size, (slot + 1) * size_of.block_size).second ||
            !GetParam());
      }
    }
    for (auto at = ends.begin(); GetParam() && at != ends.end(); ++at) {
      ASSERT_LE(at->second, std::next(at) != ends.end() ? std::next(at)->first : size);
    }
  }
  EXPECT_GT(used, 0.88);
}

INSTANTIATE_TEST_SUITE_P(, Budget, testing::Bool(),
                         [](const auto& kind) { return kind.param ? "overlaid" : "counted"; });

}  // namespace
}  // namespace tenure::test
