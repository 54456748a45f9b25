// The persistent pool on every kind of memory, and its stream rules. The stand-in runs work as late
// as it may, and fails a test in which two accesses have no order, so a missing wait fails these.
#include <cstring>
#include <stdexcept>

#include "allocators/persistent/fixture.hpp"
#include "support/graphs.hpp"
#include "support/kinds.hpp"
#include "support/names.hpp"

namespace tenure::test {
namespace {

class PersistentOnAnyKind : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Kinds, PersistentOnAnyKind, testing::ValuesIn(all_kinds), name_of);

TEST_P(PersistentOnAnyKind, HoldsBytesReusesAndCleansUp) {
  const KindUnderTest kind(GetParam(), 8 * MiB);
  if (kind.source->place().read_only()) {
    EXPECT_THAT([&] { PersistentPool{kind.source}; }, fails_with(ErrorCode::invalid_configuration));
    return;
  }
  const TestStream stream(kind.source->place());
  PersistentPool pool(kind.source);
  for (unsigned round = 0; round < 3; ++round) {
    const SliceHandle slice = pool.reserve_or_allocate(5000, stream);
    set_contents(slice.view(), pattern(5000, round), stream);
    EXPECT_EQ(contents(slice.view(), stream), kind.reads_as(pattern(5000, round)));
  }
  pool.check();
  EXPECT_EQ(pool.cleanup(), 5120U);
  EXPECT_EQ(kind.source->meter().used(), 0U);
}

// The parameter says whether the streams are registered.
class PersistentOnStreams : public testing::TestWithParam<bool> {
 protected:
  PersistentOnStreams() {
    if (GetParam()) {
      pool.register_stream(first);
      pool.register_stream(second);
    }
  }

  void TearDown() override { pool.check(); }

  // Queues a read of the slice, which must still see `mark` when it runs.
  void fill_and_save(const SliceHandle& slice, char mark, Stream stream) const {
    fill(slice.region(), mark, stream);
    copy(saved.region(), slice.region(), stream);
  }

  void expect_overwrite_to_wait(char mark, Stream saver, Stream writer) {
    const SliceHandle next = pool.try_reserve(size, writer);
    fill(next.region(), '!', writer);
    EXPECT_EQ(contents(next.region(), writer), std::string(size, '!'));
    EXPECT_EQ(contents(saved, saver), std::string(size, mark));
  }

  static constexpr std::size_t size = 4096;

  TestStream first;
  TestStream second;
  Storage saved = cuda_source()->allocate(size);
  PersistentPool pool{cuda_source()};
};

INSTANTIATE_TEST_SUITE_P(Registered, PersistentOnStreams, testing::Bool());

TEST_P(PersistentOnStreams, MakesAnotherStreamWaitOnTheDevice) {
  fill_and_save(pool.allocate(size, first), 'a', first);
  EXPECT_TRUE(pool.try_reserve(size, second));
  if (on_stand_in()) {
    EXPECT_EQ(STAND_IN(pending_work)(first.raw()), 2U) << "the host waited";
  }
  expect_overwrite_to_wait('a', first, second);
}

TEST_P(PersistentOnStreams, FreesASliceOnTheStreamThatWasSet) {
  {
    const SliceHandle slice = pool.allocate(size, first);
    slice.set_stream(second);
    fill_and_save(slice, 'a', second);
  }
  expect_overwrite_to_wait('a', second, first);
}

TEST_P(PersistentOnStreams, OrdersAReaderAfterTheCursorAndAReuseAfterTheReader) {
  {
    LateHandle late(pool);
    const SliceHandle slice = pool.allocate(size, first);
    fill(slice.region(), 'a', first);
    late.bind(slice, pool.cursor(first));
    copy(saved.region(), late.read(second).region(), second);
  }
  expect_overwrite_to_wait('a', second, first);
}

TEST_P(PersistentOnStreams, WaitsForACursorOnceAndNotThroughAnOldStreamsHandle) {
  NEEDS_STAND_IN();
  std::array<LateHandle, 2> handles{LateHandle(pool), LateHandle(pool)};
  for (LateHandle& handle : handles) {
    handle.bind(pool.allocate(size, first), pool.cursor(first));
  }
  for (std::uint64_t readers = 1; readers <= 2; ++readers) {
    const TestStream reader;
    handles[0].read(first);
    handles[1].read(reader).set_stream(first);
    handles[0].read(reader).set_stream(first);
    EXPECT_EQ(STAND_IN(calls_to)("cuStreamWaitEvent"), readers);
  }
}

TEST_P(PersistentOnStreams, RecordsAGraphWithNoDriverCallAndReplaysIt) {
  const auto step = [&](char mark) {
    for (int layer = 0; layer < 2; ++layer) {
      fill_and_save(pool.reserve_or_allocate(size, first), mark, first);
    }
  };
  step('a');
  Capture capture(pool, first);
  TestGraph graph(first);
  if (on_stand_in()) {
    STAND_IN(reset_counts)();
    EXPECT_TRUE(pool.try_reserve(size, first));
    EXPECT_EQ(STAND_IN(calls)(), 0U);
  }
  step('b');
  EXPECT_EQ(pool.cleanup(), 0U);
  graph.end();
  std::vector<SliceHandle> held = capture.finish();
  EXPECT_EQ(pool.report().slices, 1U);
  EXPECT_FALSE(pool.try_reserve(size, second));
  graph.launch(first);
  held.clear();
  expect_overwrite_to_wait('b', first, second);
}

TEST_P(PersistentOnStreams, OrdersAReaderAfterTheLaunchOfAGraphThatBoundTheSlice) {
  EXPECT_TRUE(pool.allocate(size, first));
  LateHandle late(pool);
  Capture capture(pool, first);
  TestGraph graph(first);
  late.bind(pool.try_reserve(size, first), pool.cursor(first));
  fill(late.read(first).region(), 'g', first);
  graph.end();
  const std::vector<SliceHandle> held = capture.finish();
  graph.launch(first);
  EXPECT_EQ(contents(late.read(second).region(), second), std::string(size, 'g'));
}

TEST_P(PersistentOnStreams, RestoresOrderAfterAnExceptionInTheMiddleOfACapture) {
  SliceHandle outside = pool.allocate(size, second);
  const auto record = [&] {
    const Capture capture(pool, first);
    fill_and_save(outside, 'a', second);
    const TestGraph graph(first);
    outside = {};
    EXPECT_FALSE(pool.try_reserve(size, first)) << "a graph cannot wait for the other stream";
    throw std::runtime_error("a kernel failed");
  };
  EXPECT_THROW(record(), std::runtime_error);
  expect_overwrite_to_wait('a', second, first);
  EXPECT_EQ(pool.cleanup(), size);
}

TEST_P(PersistentOnStreams, RefusesToOpenACaptureTooLateAndLeavesTheGraphWhole) {
  const TestGraph graph(first);
  EXPECT_THAT([&] { const Capture late(pool, first); }, fails_with(ErrorCode::operation_failed));
}

TEST_P(PersistentOnStreams, ReleasesMemoryOnlyAfterItsWork) {
  const auto memory = cuda_source()->allocate(size);
  PersistentPool parts(view_source(memory));
  fill_and_save(parts.allocate(size, first), 'a', first);
  parts.cleanup();
  fill(memory, '!', second);
  EXPECT_EQ(contents(memory, second), std::string(size, '!'));
  EXPECT_EQ(contents(saved, first), std::string(size, 'a'));
}

TEST(PersistentOnPinned, KeepsASliceFromTheHostWhileACopyReadsIt) {
  const TestStream stream;
  const Storage device = cuda_source()->allocate(4096);
  PersistentPool pool(pinned_source());
  std::memset(pool.allocate(4096, stream).region().host_pointer(), 'a', 4096);
  {
    const SliceHandle reading = pool.try_reserve(4096, stream);
    copy(device, reading.region(), stream);
  }
  std::memset(pool.try_reserve(4096, stream).region().host_pointer(), 'b', 4096);
  EXPECT_EQ(contents(device, stream), std::string(4096, 'a'));
}

TEST(PersistentOnPinned, ReusesNothingThatACaptureUsedAndIsPrimedByAnAbortedOne) {
  const TestStream stream;
  PersistentPool pool(pinned_source());
  for (int run = 0; run < 2; ++run) {
    const Capture capture(pool, stream);
    const Region staged = pool.reserve_or_allocate(4096, stream).region();
    EXPECT_NE(pool.reserve_or_allocate(4096, stream).region(), staged);
  }
  EXPECT_EQ(pool.report().slices, 2U);
}

}  // namespace
}  // namespace tenure::test
