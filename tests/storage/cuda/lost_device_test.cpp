// A kernel that faults, a device that is reset, and a driver that cannot work at all.
#include "storage/cuda/api.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

// Two blocks fit. One is live and one is pending on `first` when the kernel faults.
void carry_on_after_a_fault(Allocator& allocator, Stream first, Stream second) {
  const Buffer live(allocator, 6 * MiB, first);
  fill(Buffer(allocator, 6 * MiB, first).region(), 1, first);
  STAND_IN(fault_kernel)(0);
  EXPECT_THAT([&] { contents(live.region(), first); },
              fails_with(ErrorCode::driver, "earlier work on the device faulted"));
  const std::array<std::function<void()>, 3> steps{[&] { Buffer(allocator, 6 * MiB, second); },
                                                   [&] { Buffer(allocator, 6 * MiB, first); },
                                                   [&] { allocator.trim(); }};
  for (const auto& step : steps) {
    try {
      step();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("faulted"));
    }
  }
}

// A lack of room would send a program looking for a smaller batch.
TEST(LostDevice, IsNoLackOfRoomAndStopsNoDestructor) {
  NEEDS_STAND_IN();
  const TestStream first;
  const TestStream second;
  const std::uint64_t resources = STAND_IN(live)(STAND_IN_ALL_RESOURCES);
  for (const std::string source :
       {"cuda:0(", "cuda:0(virtual_memory=off, ", "pinned(", "unified:0("}) {
    const std::string bounded = "(" + source + "capacity=16m)";
    for (const std::string& spec : {"pool" + bounded + ")", "arena" + bounded + ", size=16m)",
                                    "cache" + bounded + ")", "persistent" + bounded + ")"}) {
      SCOPED_TRACE(spec);
      EXPECT_NO_THROW(carry_on_after_a_fault(*open_allocator(spec), first, second));
      EXPECT_EQ(STAND_IN(live)(STAND_IN_ALL_RESOURCES), resources);
      STAND_IN(reset_settings)();
    }
  }
}

TEST(LostDevice, HasItsCauseNamed) {
  NEEDS_STAND_IN();
  for (const auto& [result, words] : {std::pair(cuda::error_stub_library, "stubs folder"),
                                      {cuda::error_system_driver_mismatch, "no reboot"},
                                      {cuda::error_not_initialized, "forked child"},
                                      {cuda::error_context_is_destroyed, "was reset"}}) {
    STAND_IN(fail_nth)(1, result, "cuDeviceGet", 0);
    EXPECT_THAT([] { cuda_source(); }, fails_with(ErrorCode::driver, words));
  }
}

// In a process of its own, since other tests leave cached memory on the device.
[[noreturn]] void use_the_device_between_resets() {
  bool intact = true;
  for (const char* spec : {"pool(cuda:0)", "pool(cuda:0)", "pool(pinned)", "pool(unified:0)"}) {
    {
      const std::shared_ptr<Allocator> pool = open_allocator(spec);
      const Buffer buffer(*pool, 100);
      fill(buffer.region(), 'r');
      intact = intact && contents(buffer.region()) == std::string(100, 'r');
    }
    intact = intact && CU(cuDevicePrimaryCtxReset_v2)(0) == 0;
  }
  std::exit(intact ? 0 : 1);
}

TEST(LostDeviceDeathTest, OpensAgainAfterAReset) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_the_device_between_resets(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenure::test
