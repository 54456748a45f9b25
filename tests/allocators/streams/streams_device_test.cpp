// The stream arenas on every kind of memory, and their stream order.
#include "support/cuda.hpp"
#include "support/kinds.hpp"
#include "support/names.hpp"
#include "tenure/stream_arenas.hpp"

namespace tenure::test {
namespace {

class ScratchOnAnyKind : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Kinds, ScratchOnAnyKind,
                         testing::Values("host", "shm", "pinned", "cuda", "unified", "disk",
                                         "borrowed", "null", "sim"),
                         name_of);

TEST_P(ScratchOnAnyKind, ZeroesReusedBytesInStreamOrder) {
  const KindUnderTest kind(GetParam(), 8 * MiB);
  const TestStream stream(kind.source->place());
  StreamArenas arenas(kind.source);
  arenas.register_stream(stream);
  const Region dirty = arenas.allocate(10'000, stream, {.zeroed = false});
  fill(dirty, 'x', stream);
  arenas.reset(stream);
  const Region first = arenas.allocate(256, stream);
  const Region second = arenas.allocate(5000, stream);
  const Region third = arenas.allocate(100, stream, {.zeroed = false});
  EXPECT_EQ(first.address, dirty.address);
  EXPECT_EQ(contents(first, stream) + contents(second, stream), std::string(5256, '\0'));
  EXPECT_EQ(contents(third, stream), kind.reads_as(std::string(100, 'x')));
  fill(third, 'y', stream);
  arenas.unregister_stream(stream);
  EXPECT_EQ(kind.source->meter().used(), 0U);
}

TEST(ScratchStreams, AWarmStepOnTheDeviceMakesNoDriverCalls) {
  NEEDS_STAND_IN();
  const TestStream stream;
  StreamArenas arenas(cuda_source());
  arenas.register_stream(stream);
  fill(arenas.allocate(100, stream), 1, stream);
  const std::uint64_t before = STAND_IN(calls)();
  for (int step = 0; step < 10; ++step) {
    EXPECT_TRUE(arenas.try_allocate(100, stream, {.zeroed = false}));
    arenas.reset(stream);
  }
  EXPECT_EQ(STAND_IN(calls)(), before);
}

TEST(ScratchStreams, TheHostWaitsAtTheNextAllocationAndNotAtTheReset) {
  NEEDS_STAND_IN();
  const TestStream stream;
  const Storage device = cuda_source()->allocate(4096);
  for (const auto& source : {pinned_source(), unified_source()}) {
    StreamArenas arenas(source);
    arenas.register_stream(stream);
    const Region upload = arenas.allocate(4096, stream);
    std::fill_n(static_cast<char*>(upload.host_pointer()), 4096, 'a');
    copy(device.region(), upload, stream);
    EXPECT_TRUE(arenas.try_allocate(4096, stream));
    arenas.reset(stream);
    EXPECT_EQ(STAND_IN(pending_work)(stream.raw()), 1U);
    EXPECT_EQ(arenas.allocate(4096, stream), upload);
    EXPECT_EQ(contents(device, stream), std::string(4096, 'a'));
  }
}

TEST(ScratchStreams, ABlockFreedOnAnotherStreamIsWaitedFor) {
  for (const auto& source : {cuda_source(), unified_source()}) {
    const TestStream owner;
    const auto arenas = stream_arenas_allocator(source);
    const Block block = arenas->allocate(4096, owner);
    {
      const TestStream user;
      fill(Region{source->place(), block.address, 4096}, 1, user);
      EXPECT_TRUE(arenas->free(block, user));
    }
    const Buffer again(*arenas, 4096, owner);
    EXPECT_EQ(again.address(), block.address);
    fill(again.region(), 2, owner);
    EXPECT_EQ(contents(again.region(), owner), std::string(4096, 2));
  }
}

TEST(ScratchStreams, ANewStreamWithAnOldHandleWaitsForTheOldWork) {
  const auto arenas = stream_arenas_allocator(cuda_source());
  for (const char value : {'a', 'b', 'c'}) {
    const TestStream stream;
    const Buffer buffer(*arenas, 4096, stream);
    fill(buffer.region(), value, stream);
    EXPECT_EQ(contents(buffer.region(), stream), std::string(4096, value));
    fill(buffer.region(), 0, stream);
  }
}

TEST(ScratchStreams, AnyDriverCallMayFail) {
  NEEDS_STAND_IN();
  const TestStream stream;
  for (const auto& source : {cuda_source(), pinned_source()}) {
    for (std::uint64_t nth = 1, fired = 1; fired != 0; ++nth) {
      StreamArenas arenas(source);
      arenas.register_stream(stream);
      STAND_IN(fail_nth)(nth, 999, nullptr, 0);
      for (const std::size_t size : {KiB, KiB, 2 * MiB}) {
        try {
          EXPECT_TRUE(arenas.try_allocate(size, stream));
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::driver);
          EXPECT_EQ(arenas.total(), 0U);
        }
        arenas.reset(stream);
      }
      fired = STAND_IN(fault_fired)() != nullptr ? 1 : 0;
      STAND_IN(cancel_fault)();
      arenas.check();
      EXPECT_EQ(contents(arenas.allocate(KiB, stream), stream), std::string(KiB, '\0'));
    }
    EXPECT_EQ(source->meter().used(), 0U);
  }
}

}  // namespace
}  // namespace tenure::test
