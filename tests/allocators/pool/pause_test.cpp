#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/pools.hpp"

namespace tenure::test {
namespace {

class PoolPause : public testing::TestWithParam<std::string> {
 protected:
  void TearDown() override { pool->check(); }

  Buffer tagged(std::string_view tag, std::size_t size, char byte = 0) const {
    const TagScope scope(tag);
    Buffer buffer(*pool, size, stream);
    fill(buffer.region(), byte, stream);
    return buffer;
  }

  std::shared_ptr<Source> source = open_source(GetParam());
  TestStream stream{source->place()};
  std::shared_ptr<Pool> pool = std::make_shared<Pool>(source, PoolOptions{.limit = 64 * MiB});
};

INSTANTIATE_TEST_SUITE_P(Sources, PoolPause, testing::Values("cuda", "shm", "host"),
                         [](const auto& param) { return param.param; });

TEST_P(PoolPause, SavesAndRestoresAtTheSameAddressesStitchedBlocksToo) {
  const std::vector<Buffer> others = make_holes(*pool, 2, 10 * MiB);
  const Buffer large = tagged("kv", 20 * MiB, 'L');
  const Buffer small = tagged("kv", 1000, 's');
  const Buffer weights = tagged("weights", 4 * MiB, 'w');
  if (source->traits().can_stitch) {
    ASSERT_EQ(pool->backing_of(large.pointer()).kind, BlockBacking::Kind::stitched_pages);
  }
  pool->trim();
  const std::size_t before = source->meter().used();

  EXPECT_EQ(pool->pause("kv", PauseMode::save), 20 * MiB + 1000);
  EXPECT_LE(source->meter().used(), before - 20 * MiB);
  EXPECT_EQ(pool->stats().live_bytes, 24 * MiB);
  EXPECT_EQ(pool->pool_stats().paused_bytes, 20 * MiB + 1000);
  EXPECT_EQ(pool->pause("kv"), 0U);
  pool->check();
  use_and_free(*pool, 36 * MiB, stream);

  EXPECT_EQ(pool->resume("kv"), 20 * MiB + 1000);
  EXPECT_EQ(pool->resume("kv"), 0U);
  EXPECT_EQ(first_byte(large.region(), stream), 'L');
  EXPECT_EQ(last_byte(large.region(), stream), 'L');
  EXPECT_EQ(contents(small.region(), stream), std::string(1000, 's'));
  EXPECT_EQ(last_byte(weights.region(), stream), 'w');
}

TEST_P(PoolPause, TwoTagsCanTakeTurnsWithAllOfTheMemory) {
  const Buffer serving = tagged("serving", 64 * MiB);
  pool->pause("serving");
  const Buffer training = tagged("training", 64 * MiB, 't');
  EXPECT_THAT([&] { pool->resume("serving"); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "64.00 MiB in 'training'"));
  EXPECT_EQ(pool->pool_stats().paused_bytes, 64 * MiB);
  pool->pause("training", PauseMode::save);
  pool->resume("serving");
  fill(serving.region(), 's', stream);
  pool->pause("serving");
  pool->resume("training");
  EXPECT_EQ(last_byte(training.region(), stream), 't');
  EXPECT_EQ(pool->stats().peak_reserved_bytes, 64 * MiB);
}

TEST_P(PoolPause, ABlockThatEndsInsideAPageLeavesAllOfTheLimit) {
  const Buffer odd = tagged("kv", 33 * MiB);
  pool->pause("kv");
  EXPECT_TRUE(pool->try_allocate(64 * MiB));
}

TEST_P(PoolPause, ResumingUsesFreePagesBeforeItGrows) {
  const Buffer cache = tagged("kv", 20 * MiB);
  pool->pause("kv");
  use_and_free(*pool, 20 * MiB, stream);
  pool->resume("kv");
  EXPECT_EQ(pool->stats().peak_reserved_bytes, 20 * MiB);
}

TEST_P(PoolPause, APausedBlockCanBeFreedAndASharedPageGoesWithItsLastLiveBlock) {
  Buffer neighbour(*pool, MiB);
  Buffer first = tagged("kv", 3 * MiB, 'a');
  const Buffer second = tagged("kv", 3 * MiB, 'b');
  pool->pause("kv", PauseMode::save);
  EXPECT_EQ(pool->stats().reserved_bytes, 2 * MiB);
  neighbour = {};
  first = {};
  EXPECT_EQ(pool->trim(), 2 * MiB);
  EXPECT_EQ(pool->resume("kv"), 3 * MiB);
  EXPECT_EQ(first_byte(second.region(), stream), 'b');
}

TEST_P(PoolPause, RefusesToMoveRegisteredMemory) {
  const Buffer cache = tagged("kv", 4 * MiB, 'k');
  {
    const Storage part(cache.region().subregion(MiB, MiB), nullptr);
    part.add_registration("nic", [](const Region&) { return std::make_unique<Registration>(); });
    EXPECT_THAT([&] { pool->pause("kv"); }, fails_with(ErrorCode::already_registered, "must stay"));
    EXPECT_EQ(last_byte(cache.region(), stream), 'k');
  }
  EXPECT_EQ(pool->pause("kv"), 4 * MiB);
}

TEST_P(PoolPause, AGrowingBufferPausesWithItsTag) {
  const TagScope tag("kv");
  GrowingBuffer buffer(pool, GiB);
  buffer.resize(9 * MiB, stream);
  fill(buffer.region(), 'g', stream);
  EXPECT_EQ(pool->pause("kv", PauseMode::save), 9 * MiB);
  EXPECT_EQ(source->meter().used(), 0U);
  EXPECT_THAT([&] { buffer.resize(MiB); }, fails_with(ErrorCode::invalid_configuration, "paused"));
  pool->resume("kv");
  EXPECT_EQ(last_byte(buffer.region(), stream), 'g');
}

TEST(PoolTags, CountWhatEachHoldsAndAppearInTheJson) {
  Pool pool(sim_source());
  const Buffer plain(pool, 1);
  const TagScope outer("say \"\n\xff");
  const Buffer odd(pool, 10);
  {
    const TagScope inner("kv");
    pool.free(pool.allocate(5));
    (void)pool.allocate(100);
    (void)pool.allocate(200);
  }
  EXPECT_EQ(current_tag(), "say \"\n\xff");
  EXPECT_THAT(
      stats_json(pool),
      testing::AllOf(testing::StartsWith(R"j({"allocator": "pool(sim)", "live_bytes": 311,)j"),
                     testing::HasSubstr(R"("live_blocks": 4,)"),
                     testing::EndsWith(R"("tags": [{"tag": "kv", "blocks": 2, )"
                                       R"("live_bytes": 300, "paused_bytes": 0}, )"
                                       R"({"tag": "say \u0022\u000a\ufffd", "blocks": 1, )"
                                       R"("live_bytes": 10, "paused_bytes": 0}]})")));
}

TEST(PoolTags, PausingSaysWhatItNeeds) {
  Pool whole(open_source("sim(virtual_memory=off)"));
  EXPECT_THAT([&] { whole.pause("kv"); }, fails_with(ErrorCode::invalid_configuration, "virtual"));
  Pool pool(sim_source());
  EXPECT_THAT([&] { pool.pause(""); }, fails_with(ErrorCode::invalid_argument, "tag"));
  EXPECT_EQ(pool.pause("unknown"), 0U);
  EXPECT_EQ(pool.resume("unknown"), 0U);
  pool.freeze();
  EXPECT_THAT([&] { pool.pause("kv"); }, fails_with(ErrorCode::invalid_configuration, "frozen"));
}

}  // namespace
}  // namespace tenure::test
