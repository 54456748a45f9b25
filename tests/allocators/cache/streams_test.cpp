// The cache on CUDA. The stand-in driver fails a test on any race, or release of memory in use.
#include "allocators/cache/watched_source.hpp"
#include "support/child.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "support/names.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

// Frees a buffer while a write to it is still queued.
Address free_while_busy(Cache& cache, Stream stream, std::size_t size = 4096) {
  const Buffer buffer(cache, size, stream);
  fill(buffer.region(), 7, stream);
  return buffer.address();
}

class CacheOnDevice : public testing::Test {
 protected:
  void SetUp() override { NEEDS_STAND_IN(); }

  const TestStream a;
  const TestStream b;
};

TEST_F(CacheOnDevice, GivesABusyBufferOnlyToItsOwnStream) {
  Cache cache(cuda_source());
  const Address busy = free_while_busy(cache, a);
  const Buffer other(cache, 4096, b);
  EXPECT_NE(other.address(), busy);
  EXPECT_EQ(free_while_busy(cache, a), busy);
  EXPECT_EQ(STAND_IN(pending_work)(a.raw()), 2U);
  synchronize(cache.place(), a);
  EXPECT_EQ(free_while_busy(cache, b), busy);
}

TEST_F(CacheOnDevice, LooksPastBusyBuffersForOneThatIsDone) {
  Cache cache(cuda_source());
  Buffer idle(cache, 4096, b);
  const Address address = idle.address();
  free_while_busy(cache, a);
  idle = {};
  EXPECT_EQ(use_once(cache, 4096), address);
}

TEST_F(CacheOnDevice, GivesNoBusyBufferToTheHostEvenOnItsOwnStream) {
  const Storage origin = cuda_source()->allocate(4096);
  for (const auto& source : {unified_source(), pinned_source()}) {
    Cache cache(source);
    Buffer buffer(cache, 4096, a);
    const Address busy = buffer.address();
    copy(buffer.region(), origin, a);
    buffer = {};
    const Buffer other(cache, 4096, a);
    EXPECT_NE(other.address(), busy);
    cache.synchronize();
    EXPECT_EQ(STAND_IN(pending_work)(a.raw()), 0U);
    EXPECT_EQ(use_once(cache, 4096, a), busy);
  }
}

// Unlike the real ones, this source does not wait for the device by itself.
class HastyDeviceSource final : public Source {
 public:
  explicit HastyDeviceSource(const TestStream& stream)
      : Source({.place = {Kind::cuda}}, MiB), stream_(stream) {}

  std::optional<Storage> try_allocate(std::size_t size) override {
    auto* storage = new Storage(cuda_source()->allocate(size));
    return Storage(storage->region(), std::shared_ptr<Storage>(storage, [this](Storage* last) {
                     EXPECT_EQ(STAND_IN(pending_work)(stream_.raw()), 0U);
                     ++releases;
                     delete last;
                   }));
  }

  int releases = 0;

 private:
  const TestStream& stream_;
};

TEST_F(CacheOnDevice, WaitsForWorkBeforeItEvictsTrimsOrIsDestroyed) {
  const auto source = std::make_shared<HastyDeviceSource>(a);
  {
    Cache cache(source, {.limit = 4096});
    free_while_busy(cache, a);
    use_once(cache, 100, b);
    EXPECT_EQ(source->releases, 1);
    cache.trim();
    free_while_busy(cache, a);
    cache.trim();
    free_while_busy(cache, a);
  }
  {
    Cache cache(source);
    fill(Region{cache.place(), cache.allocate(100, a).address, 100}, 1, a);
  }
  EXPECT_EQ(source->releases, 5);
}

TEST_F(CacheOnDevice, WaitsForABusyBufferWhenTheDeviceIsFull) {
  Cache cache(cuda_source({.capacity = 4096}));
  free_while_busy(cache, a);
  EXPECT_NE(free_while_busy(cache, b), 0U);
  EXPECT_EQ(STAND_IN(pending_work)(a.raw()), 0U);
}

TEST_F(CacheOnDevice, TellsANewStreamFromADestroyedOneWithItsHandle) {
  for (const bool registered : {false, true}) {
    Cache cache(cuda_source());
    std::optional<TestStream> stream(std::in_place);
    const Stream handle = *stream;
    const auto as_promised = [&](void (Cache::*call)(Stream)) {
      if (registered) {
        (cache.*call)(handle);
      }
    };
    as_promised(&Cache::register_stream);
    const Address busy = free_while_busy(cache, handle);
    as_promised(&Cache::retire_stream);
    stream.emplace();
    ASSERT_EQ(Stream(*stream), handle);
    as_promised(&Cache::register_stream);
    EXPECT_NE(free_while_busy(cache, handle), busy);
  }
}

TEST_F(CacheOnDevice, LeavesACaptureIntactAndSetsAsideWhatIsFreedInIt) {
  Cache cache(cuda_source(), {.per_size = 0});
  Buffer buffer(cache, 4096, a);
  const CurrentDevice device(0);
  ASSERT_EQ(CU(cuStreamBeginCapture_v2)(a.raw(), {}), 0);
  EXPECT_THAT([&] { use_once(cache, 4096, a); }, fails_with(ErrorCode::operation_failed));
  buffer = {};
  stand_in::CUgraph graph = nullptr;
  ASSERT_EQ(CU(cuStreamEndCapture)(a.raw(), &graph), 0);
  EXPECT_EQ(CU(cuGraphDestroy)(graph), 0);
  cache.check();
  EXPECT_EQ(cache.stats().live_bytes, 0U);
  EXPECT_EQ(cache.trim(), 4096U);
}

TEST_F(CacheOnDevice, StaysInOrderWhicheverDriverCallFails) {
  constexpr int unknown_error = 999;
  std::uint64_t nth = 1;
  for (bool fired = true; fired; ++nth) {
    Cache cache(cuda_source(), {.per_size = 1});
    STAND_IN(fail_nth)(nth, unknown_error, nullptr, 0);
    for (const Stream stream : {Stream(a), Stream(a), Stream(b), Stream(a), Stream{}}) {
      try {
        EXPECT_TRUE(cache.acquire(4096, {.zeroed = true, .host_accessible = false}, stream));
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::driver);
      }
    }
    STAND_IN(cancel_fault)();
    fired = STAND_IN(fault_fired)() != nullptr;
    cache.check();
    cache.trim();
    ASSERT_EQ(cache.source(false).meter().used(), 0U) << "call " << nth;
    ASSERT_STREQ(STAND_IN(take_violations)(), "") << "call " << nth;
  }
  EXPECT_GT(nth, 20U);
}

TEST_F(CacheOnDevice, RefusesAForkedChildWithoutADriverCall) {
  Cache cache(cuda_source());
  const Block live = cache.allocate(100, a);
  use_once(cache, 100, a);
  EXPECT_TRUE(holds_in_child([&] {
    const std::uint64_t calls = STAND_IN(calls)();
    return testing::Value([&] { use_once(cache, 100); }, fails_with(ErrorCode::not_accessible)) &&
           cache.free(live, a) && cache.trim() == 200 && STAND_IN(calls)() == calls;
  }));
}

TEST(CudaCache, ServesHostAccessibleRequestsFromUnifiedMemoryAndOthersFromTheDevice) {
  Cache cache(CacheSources{.host_accessible = unified_source(), .others = cuda_source()});
  EXPECT_EQ(cache.name(), "cache(cuda:0, unified:0)");
  const Region open = cache.acquire(4096).region();
  const Region closed = cache.acquire(4096, {.host_accessible = false}).region();
  EXPECT_EQ(open.place.kind, Kind::unified);
  EXPECT_EQ(closed.place.kind, Kind::cuda);
  EXPECT_EQ(Buffer(cache, 4096).region(), closed);
  EXPECT_EQ(cache.stats().driver_calls, 2U);
}

TEST(CudaCache, RefusesSourcesOnTwoDevices) {
  NEEDS_TWO_DEVICES();
  EXPECT_THAT(
      [] {
        Cache(CacheSources{unified_source({.device = 1}), cuda_source()});
      },
      fails_with(ErrorCode::invalid_configuration, "one device"));
}

TEST(CudaCache, HasZeroedUnifiedMemoryBeforeTheHostCanLook) {
  Cache cache(unified_source());
  const TestStream stream;
  set_contents(cache.acquire(4, {}, stream).region(), "junk", stream);
  cache.synchronize();
  const CacheBuffer buffer = cache.acquire(4, {.zeroed = true}, stream);
  EXPECT_EQ(cache.cache_stats().hits, 1U);
  EXPECT_EQ(*static_cast<std::uint32_t*>(buffer.host_pointer()), 0U);
}

class CacheOnAnySource : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Sources, CacheOnAnySource,
                         testing::Values("host", "shm", "pinned", "cuda:0", "unified:0", "null",
                                         "sim", "pool(host)", "pool(cuda:0)"),
                         name_of);

TEST_P(CacheOnAnySource, ReusesAndZeroesInOrderOnRandomStreams) {
  const std::shared_ptr<Source> source = open_source(GetParam());
  const TestStream a(source->place());
  const TestStream b(source->place());
  const std::array<Stream, 3> streams{a, b, {}};
  Cache cache(source, {.limit = 20'000, .per_size = 3});
  Random random(1);
  for (int step = 0; step < 300; ++step) {
    const Stream stream = streams[random.below(3)];
    const CacheRequest request{.zeroed = random.one_in(4), .host_accessible = false};
    const CacheBuffer buffer = cache.acquire(4095 + random.below(3), request, stream);
    ASSERT_EQ(buffer.region().place, source->place());
    if (request.zeroed) {
      ASSERT_EQ(contents(buffer.region(), stream), std::string(buffer.size(), '\0'));
    }
    fill(buffer.region(), 1, stream);
  }
  EXPECT_GT(cache.cache_stats().hits, 30U);
  cache.check();
  cache.trim();
  EXPECT_EQ(source->meter().used(), 0U);
}

}  // namespace
}  // namespace tenure::test
