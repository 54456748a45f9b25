// The typed interface of the stream arenas.
#include "tenure/stream_arenas.hpp"

#include <cstring>

#include "base/poison.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "tenure/null.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

using testing::ElementsAre;

class TwoStreams : public StreamArenas {
 public:
  explicit TwoStreams(StreamArenasOptions options = {},
                      std::shared_ptr<Source> source = host_source())
      : StreamArenas(std::move(source), options) {
    register_stream({0});
    register_stream({1});
  }
};

std::string_view text_of(const Region& region) {
  return {static_cast<const char*>(region.host_pointer()), region.size};
}

TEST(Scratch, RegistersListsAndUnregistersStreams) {
  const std::shared_ptr<Source> source = host_source();
  StreamArenas arenas(source);
  EXPECT_FALSE(arenas.has_stream({}));
  for (const Stream stream : {Stream{unlimited}, Stream{}, Stream{7}}) {
    arenas.register_stream(stream);
    EXPECT_EQ(arenas.allocate(100, stream).size, 100U);
  }
  EXPECT_THAT([&] { arenas.register_stream({7}); }, fails_with(ErrorCode::already_registered));
  EXPECT_THAT(arenas.streams(), ElementsAre(Stream{0}, Stream{7}, Stream{unlimited}));
  arenas.unregister_stream({7});
  arenas.unregister_stream({8});
  arenas.reset({8});
  EXPECT_THAT(arenas.streams(), ElementsAre(Stream{0}, Stream{unlimited}));
  EXPECT_EQ(arenas.total(), 200U);
  EXPECT_EQ(source->meter().used(), 2 * MiB);
  EXPECT_THAT([&] { return arenas.allocate(1, {7}); }, fails_with(ErrorCode::invalid_argument));
  arenas.check();
}

TEST(Scratch, Aligns) {
  for (const std::size_t alignment : {std::size_t{1}, std::size_t{256}, 64 * KiB}) {
    const auto pool = std::make_shared<Pool>(sim_source());
    const Buffer shift(*pool, 200 * KiB + 256);
    TwoStreams arenas({.alignment = alignment, .first_chunk = 1}, allocator_source(pool));
    for (const std::size_t size : {1, 3, 255, 257, 100'000, 1}) {
      EXPECT_EQ(arenas.allocate(size).address % alignment, 0U);
    }
  }
}

TEST(Scratch, ZeroesUnlessToldNotTo) {
  TwoStreams arenas;
  std::memset(arenas.allocate(1024).host_pointer(), 'x', 1024);
  arenas.reset();
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(text_of(arenas.allocate(256)), std::string(256, '\0'));
    EXPECT_EQ(text_of(arenas.allocate(256, {}, {.zeroed = false})), std::string(256, 'x'));
  }
}

TEST(Scratch, ReportsBadArgumentsBeforeAnyLimit) {
  TwoStreams arenas({.per_stream = 0, .limit = 0});
  EXPECT_THAT([&] { return arenas.allocate(0); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([&] { return arenas.try_allocate(0); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([&] { return arenas.try_allocate(TiB, {9}); },
              fails_with(ErrorCode::invalid_argument, "0x9"));
}

TEST(Scratch, KeepsToTheLimitPerStream) {
  TwoStreams arenas({.per_stream = 256});
  EXPECT_TRUE(arenas.try_allocate(200));
  EXPECT_THAT([&] { return arenas.allocate(200); },
              fails_with<OutOfMemory>(
                  ErrorCode::out_of_memory,
                  "200 B on stream 0x0. The limit per stream is 256 B, of which 56 B are left"));
  EXPECT_TRUE(arenas.try_allocate(56));
  EXPECT_FALSE(arenas.try_allocate(1));
  EXPECT_TRUE(arenas.try_allocate(256, {1}));
}

TEST(Scratch, KeepsToTheOverallLimit) {
  TwoStreams arenas({.per_stream = 200, .limit = 300});
  EXPECT_TRUE(arenas.try_allocate(200));
  EXPECT_THAT([&] { return arenas.allocate(200, {1}); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory,
                                      "The overall limit is 300 B, of which 100 B are left"));
  arenas.reset();
  EXPECT_TRUE(arenas.try_allocate(200, {1}));
}

TEST(Scratch, TotalsItsStreams) {
  TwoStreams arenas;
  EXPECT_NE(arenas.allocate(512), arenas.allocate(512, {1}));
  EXPECT_EQ(arenas.total(), 1024U);
  EXPECT_EQ(arenas.used({1}), 512U);
  EXPECT_EQ(arenas.used({2}), 0U);
  EXPECT_THAT(testing::PrintToString<StreamArenas>(arenas),
              testing::HasSubstr("2 streams on host: 1.00 KiB live"));
}

TEST(Scratch, ResetKeepsTheMemoryForThatStream) {
  TwoStreams arenas({}, sim_source());
  const auto step = [&] {
    std::vector<Region> regions;
    for (const std::size_t size : {KiB, 5 * MiB, 900 * KiB, 900 * KiB, 70 * MiB, KiB}) {
      regions.push_back(arenas.allocate(size));
    }
    arenas.reset();
    return regions;
  };
  const std::vector<Region> first = step();
  EXPECT_NE(arenas.allocate(KiB, {1}), first[0]);
  const Stats before = arenas.stats();
  EXPECT_EQ(step(), first);
  EXPECT_EQ(arenas.stats().driver_calls, before.driver_calls);
  EXPECT_EQ(arenas.total(), KiB);
  EXPECT_EQ(arenas.trim(), before.reserved_bytes - MiB);
}

TEST(Scratch, GrowingSizesLeaveNoTrailOfChunks) {
  TwoStreams arenas({}, sim_source());
  for (std::size_t size = MiB; size <= 200 * MiB; size += MiB) {
    EXPECT_TRUE(arenas.try_allocate(size));
    arenas.reset();
  }
  EXPECT_LE(arenas.stats().peak_reserved_bytes, 3 * (200 * MiB));
}

TEST(Scratch, GivesUpItsOwnUnusedChunksBeforeItFails) {
  TwoStreams arenas({}, sim_source({.capacity = 100 * MiB}));
  EXPECT_TRUE(arenas.try_allocate(60 * MiB));
  arenas.reset();
  EXPECT_TRUE(arenas.try_allocate(70 * MiB));
  EXPECT_TRUE(arenas.try_allocate(30 * MiB));
}

TEST(Scratch, RefusesWhatNothingCanServeAndChangesNothing) {
  TwoStreams arenas({}, sim_source({.capacity = 100 * MiB}));
  EXPECT_TRUE(arenas.try_allocate(60 * MiB));
  const Stats before = arenas.stats();
  for (const std::size_t size : {101 * MiB, unlimited / 2, unlimited - 255, unlimited}) {
    EXPECT_THAT([&] { return arenas.allocate(size); },
                fails_with<OutOfMemory>(ErrorCode::too_large));
  }
  EXPECT_THAT([&] { return arenas.allocate(60 * MiB, {1}); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "reports 40.00 MiB left"));
  EXPECT_EQ(arenas.stats(), before);
  EXPECT_TRUE(arenas.try_allocate(40 * MiB, {1}));
}

TEST(Scratch, ChecksItsConfiguration) {
  EXPECT_THAT([] { StreamArenas(nullptr); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([] { StreamArenas(null_source(), {.alignment = 48}); },
              fails_with(ErrorCode::invalid_configuration, "48"));
  const std::shared_ptr<Source> file = view_source(Region{{Kind::file}, TiB, MiB});
  EXPECT_THAT([&] { stream_arenas_allocator(file); },
              fails_with(ErrorCode::invalid_configuration, "read-only"));
}

TEST(Scratch, ChoosesHostMemoryOnlyWhereThereIsNoGpu) {
  const auto failing = [](ErrorCode code) {
    return [=](HostOptions) -> std::shared_ptr<Source> { throw Error(code, "no"); };
  };
  EXPECT_EQ(StreamArenas::choose(sim_source, host_source).place().kind, Kind::sim);
  EXPECT_EQ(StreamArenas::choose(failing(ErrorCode::driver), host_source).place().kind, Kind::host);
  EXPECT_THAT([&] { StreamArenas::choose(failing(ErrorCode::io), host_source); },
              fails_with(ErrorCode::io));
}

TEST(Scratch, AChildAllocatesOnlyFromMemoryOfItsOwn) {
  TwoStreams own;
  TwoStreams shared({}, shm_source());
  const std::shared_ptr<Allocator> common = stream_arenas_allocator(shm_source());
  EXPECT_TRUE(shared.try_allocate(1) && common->try_allocate(1));
  EXPECT_TRUE(holds_in_child([&] {
    const auto refused = fails_with(ErrorCode::not_accessible, "after fork");
    return own.try_allocate(1) && testing::Value([&] { return shared.try_allocate(1); }, refused) &&
           testing::Value([&] { return common->try_allocate(1); }, refused);
  }));
}

#ifdef TENURE_ASAN
TEST(ScratchDeathTest, AUseAfterResetOrFreeIsReported) {
  TwoStreams arenas;
  const std::array regions{arenas.allocate(100), arenas.allocate(100), arenas.allocate(2 * MiB)};
  arenas.reset();
  for (const Region& region : regions) {
    EXPECT_DEATH(*static_cast<volatile char*>(region.host_pointer()) = 1, "use-after-poison");
  }
  const std::shared_ptr<Allocator> common = stream_arenas_allocator(host_source());
  const Block under = common->allocate(100);
  const Buffer above(*common, 100);
  common->free(under);
  EXPECT_DEATH(*static_cast<volatile char*>(under.pointer()) = 1, "use-after-poison");
}
#endif

}  // namespace
}  // namespace tenure::test
