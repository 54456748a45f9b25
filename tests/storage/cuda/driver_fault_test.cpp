// Fails each driver call in turn. Nothing may leak or go unordered, and a second try must work.
#include "storage/cuda/api.hpp"
#include "support/cuda.hpp"
#include "support/pools.hpp"

namespace tenure::test {
namespace {

void use_every_kind(Stream first, Stream second) {
  const Storage device = open_source("cuda:1(peers=on)")->allocate(100);
  const Storage unified = unified_source()->allocate(100);
  const Storage pinned = pinned_source()->allocate(100);
  fill(unified, 'u', first);
  copy(pinned, unified, first);
  synchronize(pinned.place(), first);
  copy(device, pinned);
  ASSERT_EQ(contents(device), std::string(100, 'u'));

  for (const char* spec : {"pool(cuda:0)", "pool(pinned)"}) {
    const std::shared_ptr<Allocator> pool = open_allocator(spec);
    pool->register_stream(second);
    const std::vector<Buffer> kept = make_holes(*pool, 2, 6 * MiB);
    for (const Stream stream : {first, second, first}) {
      const Buffer buffer(*pool, 14 * MiB, stream);
      copy(buffer.region().subregion(0, 100), unified, stream);
    }
    pool->retire_stream(second);
    pool->trim();
    pool->check();
  }
}

class DriverFaults : public testing::TestWithParam<int> {};

constexpr int error_unknown = 999;

INSTANTIATE_TEST_SUITE_P(Results, DriverFaults,
                         testing::Values(cuda::error_out_of_memory, error_unknown));

TEST_P(DriverFaults, LeakNothing) {
  NEEDS_STAND_IN();
  const TestStream first;
  const TestStream second;
  const std::uint64_t resources = STAND_IN(live)(STAND_IN_ALL_RESOURCES);
  std::uint64_t nth = 0;
  do {
    STAND_IN(fail_nth)(++nth, GetParam(), nullptr, 0);
    try {
      use_every_kind(first, second);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::driver) << error.what();
    } catch (const OutOfMemory&) {
      EXPECT_EQ(GetParam(), cuda::error_out_of_memory);
    }
    STAND_IN(cancel_fault)();
    SCOPED_TRACE(testing::Message() << "call " << nth << ", " << STAND_IN(fault_fired)());
    ASSERT_STREQ(STAND_IN(take_violations)(), "");
    ASSERT_EQ(STAND_IN(live)(STAND_IN_ALL_RESOURCES), resources);
    stand_in::CUcontext context = nullptr;
    ASSERT_EQ(CU(cuCtxGetCurrent)(&context), 0);
    ASSERT_EQ(context, nullptr);
  } while (STAND_IN(fault_fired)() != nullptr);
  EXPECT_GT(nth, 200U);
}

}  // namespace
}  // namespace tenure::test
