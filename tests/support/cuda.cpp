#include "support/cuda.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

namespace tenure::test {
namespace {

void* const driver_library = ::dlopen(
    std::getenv("TENURE_REAL_CUDA") != nullptr ? "libcuda.so.1" : TENURE_STAND_IN, RTLD_NOW);

// Whatever a test does to the stand-in, it answers for.
class DriverRules final : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    if (on_stand_in()) {
      EXPECT_STREQ(STAND_IN(take_violations)(), "");
      STAND_IN(reset_settings)();
      STAND_IN(reset_counts)();
    }
  }
};

[[maybe_unused]] const bool listening =
    (testing::UnitTest::GetInstance()->listeners().Append(new DriverRules), true);

}  // namespace

void* driver_symbol(const char* name) {
  return driver_library != nullptr ? ::dlsym(driver_library, name) : nullptr;
}

bool on_stand_in() {
  return driver_symbol("stand_in_calls") != nullptr;
}

CurrentDevice::CurrentDevice(int device) {
  cuda_devices();  // says why, if there is no driver
  stand_in::CUcontext context = nullptr;
  EXPECT_EQ(CU(cuDevicePrimaryCtxRetain)(&context, device), 0);
  EXPECT_EQ(CU(cuCtxPushCurrent_v2)(context), 0);
}

CurrentDevice::~CurrentDevice() {
  stand_in::CUcontext context = nullptr;
  EXPECT_EQ(CU(cuCtxPopCurrent_v2)(&context), 0);
}

TestStream::TestStream(Place place) : place_(place) {
  static std::atomic<std::uint64_t> count{0x100};
  stream_ = {++count};
  if (place.device_accessible()) {
    const CurrentDevice device(place.index);
    stand_in::CUstream stream = nullptr;
    EXPECT_EQ(CU(cuStreamCreate)(&stream, 1), 0);
    stream_ = Stream::from_pointer(stream);
  }
}

TestStream::~TestStream() {
  if (place_.device_accessible()) {
    const CurrentDevice device(place_.index);
    EXPECT_EQ(CU(cuStreamDestroy_v2)(raw()), 0);
  }
}

std::string contents(const View& view, Stream stream) {
  std::string bytes(view.size(), '?');
  copy(Region{{}, reinterpret_cast<Address>(bytes.data()), bytes.size()}, view, stream);
  return bytes;
}

void set_contents(const View& view, const std::string& bytes, Stream stream) {
  copy(view, Region{{}, reinterpret_cast<Address>(bytes.data()), bytes.size()}, stream);
}

}  // namespace tenure::test
