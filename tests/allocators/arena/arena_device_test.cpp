// The arena on every kind of memory, and its stream order.
#include "support/cuda.hpp"
#include "support/kinds.hpp"
#include "support/names.hpp"
#include "tenure/arena.hpp"

namespace tenure::test {
namespace {

class ArenaOnAnyKind : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Kinds, ArenaOnAnyKind, testing::ValuesIn(all_kinds), name_of);

TEST_P(ArenaOnAnyKind, KeepsItsBuffersApart) {
  const KindUnderTest kind(GetParam(), 4 * MiB);
  const Arena arena(kind.source, 2 * MiB);
  const ArenaBuffer first = arena.allocate(5000);
  ArenaBuffer second = arena.allocate(2 * MiB - 8192);
  EXPECT_EQ(second.region(), arena.storage().region().subregion(8192, 2 * MiB - 8192));
  if (!kind.source->place().read_only()) {
    set_contents(first, pattern(5000, 1));
    fill(second, 9);
  }
  EXPECT_EQ(contents(first), kind.reads_as(pattern(5000, 1)));
  second.reset();
  EXPECT_EQ(arena.allocate(2 * MiB - 8192).offset(), 8192U);
  arena.check();
}

TEST(ArenaStreams, AnotherStreamWaitsOnTheDeviceForFreedPages) {
  NEEDS_STAND_IN();
  for (const bool registered : {false, true}) {
    const TestStream first;
    const TestStream second;
    const Arena arena(cuda_source(), 4096);
    if (registered) {
      arena.register_stream(first);
    }
    STAND_IN(hold_stream)(first.raw());
    ArenaBuffer busy = arena.allocate(4096, first);
    fill(busy.region(), 1, first);
    busy.reset();
    const ArenaBuffer buffer = arena.allocate(4096, second);
    STAND_IN(release_stream)(first.raw());
    fill(buffer.region(), 2, second);
    EXPECT_EQ(contents(buffer.region(), second), std::string(4096, 2));
    EXPECT_EQ(STAND_IN(pending_work)(first.raw()), 0U);
  }
}

TEST(ArenaStreams, OneRegisteredStreamMakesNoDriverCalls) {
  NEEDS_STAND_IN();
  const TestStream stream;
  const Arena arena(cuda_source(), MiB);
  arena.register_stream(stream);
  const std::uint64_t before = STAND_IN(calls)();
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(arena.try_allocate(MiB, stream));
  }
  EXPECT_EQ(STAND_IN(calls)(), before);
  arena.retire_stream(stream);
}

TEST(ArenaStreams, TheHostGetsBusyPagesOnlyAfterTheirWorkAndOnlyIfItMust) {
  NEEDS_STAND_IN();
  const TestStream stream;
  const Storage device = cuda_source()->allocate(4096);
  for (const auto& source : {pinned_source(), unified_source()}) {
    const Arena arena(source, 8192);
    {
      const ArenaBuffer upload = arena.allocate(4096, stream);
      std::fill_n(static_cast<char*>(upload.host_pointer()), 4096, 'a');
      copy(device.region(), upload.region(), stream);
    }
    const ArenaBuffer idle = arena.allocate(4096, stream);
    EXPECT_EQ(idle.offset(), 4096U);
    EXPECT_EQ(STAND_IN(pending_work)(stream.raw()), 1U);
    arena.check();
    const ArenaBuffer reused = arena.allocate(4096, stream);
    std::fill_n(static_cast<char*>(reused.host_pointer()), 4096, 'b');
    EXPECT_EQ(contents(device, stream), std::string(4096, 'a'));
  }
}

TEST(ArenaStreams, AnyDriverCallMayFail) {
  NEEDS_STAND_IN();
  const TestStream first;
  const TestStream second;
  for (const auto& source : {cuda_source(), pinned_source()}) {
    for (std::uint64_t nth = 1, fired = 1; fired != 0; ++nth) {
      const Arena arena(source, 4096);
      STAND_IN(fail_nth)(nth, 999, nullptr, 0);
      for (const Stream stream : {Stream(first), Stream(second), Stream(first)}) {
        try {
          EXPECT_TRUE(arena.try_allocate(4096, stream));
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::driver);
        }
        EXPECT_EQ(arena.free_pages(), 1U);
      }
      fired = STAND_IN(fault_fired)() != nullptr ? 1 : 0;
      STAND_IN(cancel_fault)();
      arena.check();
      EXPECT_TRUE(arena.try_allocate(4096, second));
    }
  }
}

}  // namespace
}  // namespace tenure::test
