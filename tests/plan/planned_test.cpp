// Recording a step, and serving it from its plan.
#include "plan/training.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "support/extents.hpp"

namespace tenure::test {
namespace {

TEST(Planned, ARecorderNotesLifetimesAndNoFreeThatFails) {
  const std::shared_ptr<PlanRecorder> recorder = plan_recorder(open_allocator("pool(host)"), 64);
  const Buffer kept(*recorder, 10);
  const Block brief = recorder->allocate(20);
  EXPECT_FALSE(recorder->free({brief.address, brief.token + 1}));
  EXPECT_FALSE(recorder->allocate(0));
  EXPECT_TRUE(recorder->free(brief));
  EXPECT_FALSE(recorder->free(brief));
  EXPECT_EQ(recorder->buffers(), (Lifetimes{{0, 4, 10, 64}, {1, 2, 20, 64}}));
  EXPECT_EQ(recorder->stats().live_bytes, 10U);
}

TEST(Planned, ServesARepeatingStepWithNoFurtherDriverCall) {
  const std::shared_ptr<Allocator> planned = planned_training("cuda:0");
  const Stats before = planned->stats();
  for (int step = 0; step < 5; ++step) {
    train_step(*planned, 64);
  }
  EXPECT_EQ(stat_of(*planned, "planned_allocations"), 5 * requests_per_step);
  EXPECT_EQ(planned->stats().driver_calls, before.driver_calls);
  EXPECT_EQ(planned->stats().peak_reserved_bytes, before.reserved_bytes);
  EXPECT_LT(stat_of(*planned, "plan_bytes"), planned->stats().peak_live_bytes + 14 * 256);
}

TEST(Planned, APlanForTheLargestBatchServesEverySmallerOne) {
  const std::shared_ptr<Allocator> planned = planned_training();
  for (std::size_t batch = 1; batch <= 64; ++batch) {
    train_step(*planned, batch);
  }
  EXPECT_EQ(stat_of(*planned, "planned_allocations"), 64 * requests_per_step);
  EXPECT_EQ(stat_of(*planned, "fallback_allocations"), 0U);
}

TEST(Planned, ALargerBatchFallsBackAndTheNextStepIsPlannedAgain) {
  const std::shared_ptr<Allocator> planned = planned_training();
  train_step(*planned, 65);
  const std::uint64_t fallbacks = stat_of(*planned, "fallback_allocations");
  EXPECT_EQ(fallbacks, requests_per_step);
  EXPECT_EQ(stat_of(*planned, "oversized_requests"), fallbacks);
  train_step(*planned, 64);
  EXPECT_EQ(stat_of(*planned, "fallback_allocations"), fallbacks);
}

TEST(Planned, ABlockThatOutlivesItsSlotSendsItsSuccessorToThePool) {
  const auto planned =
      planned_allocator(open_source("host"), Lifetimes{{0, 1, 100, 1, 0}, {1, 2, 80, 1, 0}});
  const Block late = planned->allocate(100);
  const Block next = planned->allocate(80);
  EXPECT_NE(next.address, late.address);
  EXPECT_EQ(stat_of(*planned, "blocked_requests"), 1U);
  EXPECT_EQ(stat_of(*planned, "fallback_live_bytes"), 80U);
  EXPECT_EQ(planned->stats().peak_live_bytes, 180U);
  EXPECT_TRUE(planned->free(late) && planned->free(next));
  EXPECT_EQ(Buffer(*planned, 100).address(), late.address);
}

TEST(Planned, FindsItsPlaceAgainAfterAnExtraRequest) {
  for (const std::size_t size : {std::size_t{8}, 8 * MiB}) {
    const std::shared_ptr<Allocator> planned = planned_training();
    train_step(*planned, 64, [&](int layer) { Buffer(*planned, layer == 4 ? size : 0); });
    const std::uint64_t fallbacks = stat_of(*planned, "fallback_allocations");
    EXPECT_GE(fallbacks, 1U);
    EXPECT_LE(fallbacks, 4U);
    train_step(*planned, 64);
    EXPECT_EQ(stat_of(*planned, "fallback_allocations"), fallbacks);
  }
}

TEST(Planned, StartsOverAfterAStepThatWasCutShort) {
  const std::shared_ptr<Allocator> planned = planned_training();
  const auto fail = [](int layer) { return layer == 5 ? throw std::logic_error("") : void(); };
  EXPECT_THROW(train_step(*planned, 64, fail), std::logic_error);
  train_step(*planned, 64);
  EXPECT_EQ(stat_of(*planned, "fallback_allocations"), 0U);
}

TEST(Planned, WeightsAreAllocatedOnceAndTheStepRepeats) {
  std::vector<Block> weights;
  const auto load = [&](Allocator& allocator) {
    weights = {allocator.allocate(MiB), allocator.allocate(300'000), allocator.allocate(MiB)};
    train_step(allocator, 64);
  };
  const auto planned = planned_allocator(open_source("sim"), plan_of(load).buffers);
  load(*planned);
  train_step(*planned, 64);
  train_step(*planned, 30);
  EXPECT_EQ(stat_of(*planned, "planned_allocations"), 3 + 3 * requests_per_step);
}

TEST(Planned, BlocksNeverOverlapWhateverTheProgramDoes) {
  Random random(11);
  Lifetimes slots;
  for (std::int64_t time = 0; time < 9000; ++time) {  // enough offsets for three levels of bitmap
    slots.push_back({time, time + 1, random.log_uniform(1, 200'000), 1, random.below(4 * MiB)});
  }
  for (const char* source : {"sim", "pinned"}) {
    const auto planned = planned_allocator(open_source(source), slots);
    Extents taken;
    std::vector<Block> live;
    for (int step = 0; step < 6000; ++step) {
      const std::size_t size = random.one_in(2) ? 1 : slots[random.below(slots.size())].size;
      live.push_back(planned->allocate(size));
      ASSERT_TRUE(taken.add(live.back().address, size));
      while (live.size() > (step % 500 == 0 ? 0 : 100 + random.below(200))) {
        const Block block = random.remove_one(live);
        taken.remove(block.address);
        ASSERT_TRUE(planned->free(block));
      }
    }
    planned->check();
    EXPECT_GT(stat_of(*planned, "planned_allocations"), 1000U);
    EXPECT_GT(stat_of(*planned, "blocked_requests"), 100U);
  }
}

TEST(Planned, AlignsItsStorageAsThePlanAsks) {
  for (const char* source : {"host", "arena(host, size=1m, page=64)"}) {
    const std::shared_ptr<Source> memory = open_source(source);
    const Storage in_the_way = memory->allocate(64);
    const auto planned = planned_allocator(memory, Lifetimes{{0, 1, 10, 65536, 0}});
    EXPECT_EQ(Buffer(*planned, 10).address() % 65536, 0U);
  }
}

TEST(Planned, RefusesWhatIsNoPlanAndServesAnEmptyOne) {
  const Lifetimes overlapping{{0, 2, 8, 1, 0}, {1, 3, 8, 1, 4}};
  EXPECT_THAT([&] { planned_allocator(open_source("host"), overlapping); },
              fails_with(ErrorCode::invalid_argument, "overlap"));
  EXPECT_THAT([] { open_allocator("planned(host, plan=/nowhere.csv)"); },
              fails_with(ErrorCode::not_found, "/nowhere.csv"));
  EXPECT_THAT([] { planned_training("host(capacity=4k)"); }, testing::Throws<OutOfMemory>());
  const auto planned = planned_allocator(open_source("host"), {});
  EXPECT_TRUE(planned->free(planned->allocate(5)));
  EXPECT_EQ(stat_of(*planned, "fallback_allocations"), 1U);
}

// The stand-in runs work as late as it may, and fails the test if two writes have no order.
TEST(Planned, ASlotWaitsForTheStreamsThatUsedItsBytes) {
  const Lifetimes slots{{0, 1, 4096, 256, 0}, {1, 2, 8192, 256, 0}};
  for (const char* source : {"cuda:0", "pinned", "unified"}) {
    for (const bool registered : {false, true}) {
      const std::array<TestStream, 3> streams;
      const auto planned = planned_allocator(open_source(source), slots);
      const auto fill_on = [&](Block block, std::size_t from, int value, Stream stream) {
        fill(Region{planned->place(), block.address + from, 2048}, std::uint8_t(value), stream);
      };
      for (std::size_t i = 0; i < streams.size() && registered; ++i) {
        planned->register_stream(streams[i]);
      }
      const Block first = planned->allocate(4096, streams[0]);
      fill_on(first, 0, 'a', streams[0]);
      planned->mark_used(first, streams[1]);
      fill_on(first, 2048, 'b', streams[1]);
      if (registered) {
        planned->retire_stream(streams[1]);
      }
      EXPECT_TRUE(planned->free(first, streams[0]));
      const Block second = planned->allocate(8192, streams[2]);
      EXPECT_EQ(second.address, first.address);
      fill_on(second, 1024, 'c', streams[2]);
      synchronize(planned->place(), streams[2]);
      synchronize(planned->place());
      EXPECT_EQ(contents(Region{planned->place(), second.address + 1024, 2048}),
                std::string(2048, 'c'));
      EXPECT_TRUE(planned->free(second, streams[2]));
    }
  }
}

}  // namespace
}  // namespace tenure::test
