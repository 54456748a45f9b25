#include "allocators/persistent/fixture.hpp"

namespace tenure::test {
namespace {

using PersistentBind = PersistentTest;

TEST_F(PersistentBind, ReachesCopiesMadeAheadOfTime) {
  LateHandle handle(pool);
  const LateHandle copy = handle;
  EXPECT_TRUE(copy.pending());
  EXPECT_THAT([&] { copy.read(); }, fails_with(ErrorCode::not_found));
  handle.bind(pool.allocate(100), pool.cursor({1}));
  EXPECT_EQ(copy.read().size(), 100U);
  EXPECT_THAT(testing::PrintToString(copy), testing::EndsWith("after cursor 1 of stream 0x1"));
  handle = LateHandle(pool);
  EXPECT_FALSE(pool.try_reserve(100));
}

TEST_F(PersistentBind, WaitsOnlyForCursorsThatTheStreamHasNotWaitedPast) {
  std::vector<LateHandle> handles;
  for (const Stream stream : {Stream{1}, {1}, {1}, {4}}) {
    handles.emplace_back(pool).bind(pool.allocate(8, stream), pool.cursor(stream));
  }
  const auto waits = [&](std::size_t handle, Stream stream) {
    const std::uint64_t before = persistent_stat(pool, "cursor_waits");
    handles[handle].read(stream);
    return persistent_stat(pool, "cursor_waits") != before;
  };
  EXPECT_FALSE(waits(2, {1}));
  EXPECT_TRUE(waits(3, {2}));
  EXPECT_TRUE(waits(1, {2})) << "a later cursor of another stream does not count";
  EXPECT_FALSE(waits(1, {2}));
  EXPECT_FALSE(waits(0, {2}));
  EXPECT_TRUE(waits(2, {2}));
  EXPECT_TRUE(waits(0, {3}));
}

TEST_F(PersistentBind, GivesTheErrorOfAFailedReservation) {
  LateHandle handle(pool);
  source->fail_after(0);
  try {
    handle.bind(pool.allocate(100), pool.cursor({}));
  } catch (...) {
    handle.fail(Failure::current("reserving"));
  }
  EXPECT_FALSE(handle.pending());
  EXPECT_THAT([&] { handle.read(); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "cannot allocate 100 B"));
}

TEST_F(PersistentBind, HappensOnceAndWithinOnePool) {
  PersistentPool other(null_source());
  LateHandle handle(pool);
  const auto invalid = fails_with(ErrorCode::invalid_argument);
  EXPECT_THAT([&] { handle.bind({}, pool.cursor({})); }, invalid);
  EXPECT_THAT([&] { handle.bind(other.allocate(8), pool.cursor({})); }, invalid);
  EXPECT_THAT([&] { handle.bind(pool.allocate(8), other.cursor({})); }, invalid);
  handle.bind(pool.allocate(8), pool.cursor({}));
  EXPECT_THAT([&] { handle.bind(pool.allocate(8), pool.cursor({})); }, invalid);
  EXPECT_THAT([&] { handle.fail({Error(ErrorCode::io, "late"), "load"}); }, invalid);
  EXPECT_EQ(pool.usage().live_slices, 1U);
}

}  // namespace
}  // namespace tenure::test
