// A client of the stand-in: device 0 is current, there are two independent streams, and what a
// test takes through the fixture is given back. A test fails on any violation it did not expect.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "../control.h"
#include "../cuda_api.hpp"

namespace stand_in {

inline constexpr size_t page = 2 << 20;
inline constexpr int read_write = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

// Functions and not macros, which would take most of the time to compile.
inline void returns(CUresult result, CUresult expected, int line = __builtin_LINE()) {
  EXPECT_EQ(result, expected) << "at line " << line;
}

inline void ok(CUresult result, int line = __builtin_LINE()) {
  returns(result, CUDA_SUCCESS, line);
  EXPECT_STREQ(stand_in_take_violations(), "") << "at line " << line;
}

inline void breaks(const std::string& rule, CUresult result,
                   CUresult expected = CUDA_ERROR_INVALID_VALUE, int line = __builtin_LINE()) {
  returns(result, expected, line);
  const std::string violations = stand_in_take_violations();
  EXPECT_NE(violations.find("[" + rule + "]"), std::string::npos)
      << "at line " << line << ": " << violations;
}

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

inline CUmemAllocationProp on_device(int device) {
  return {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, device}, nullptr, {}};
}

inline CUresult grant(CUdeviceptr address, size_t size, int device = 0, int flags = read_write) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  return cuMemSetAccess(address, size, &access, 1);
}

class Client : public testing::Test {
 protected:
  void SetUp() override {
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&contexts[0], 0));
    ok(cuDevicePrimaryCtxRetain(&contexts[1], 1));
    ok(cuCtxPushCurrent_v2(contexts[0]));
    a = stream();
    b = stream();
    stand_in_reset_counts();
  }

  void TearDown() override {
    stand_in_reset_settings();
    stand_in_run_all();
    ok(cuCtxSetCurrent(contexts[0]));
    for (; !undo.empty(); undo.pop_back()) {
      ok(undo.back()());
    }
    ok(cuCtxPopCurrent_v2(nullptr));
    ok(cuDevicePrimaryCtxRelease_v2(0));
    ok(cuDevicePrimaryCtxRelease_v2(1));
    EXPECT_EQ(stand_in_live(STAND_IN_ALL_RESOURCES), 0U);
  }

  CUstream stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream made = nullptr;
    ok(cuStreamCreate(&made, flags));
    undo.emplace_back([made] { return cuStreamDestroy_v2(made); });
    return made;
  }

  CUevent event_on(CUstream recorder) {
    CUevent made = nullptr;
    ok(cuEventCreate(&made, CU_EVENT_DISABLE_TIMING));
    ok(cuEventRecord(made, recorder));
    undo.emplace_back([made] { return cuEventDestroy_v2(made); });
    return made;
  }

  CUdeviceptr allocate(size_t size = page) {
    CUdeviceptr made = 0;
    ok(cuMemAlloc_v2(&made, size));
    undo.emplace_back([made] { return cuMemFree_v2(made); });
    return made;
  }

  unsigned char* pinned() {
    void* made = nullptr;
    ok(cuMemHostAlloc(&made, 4096, 0));
    undo.emplace_back([made] { return cuMemFreeHost(made); });
    return static_cast<unsigned char*>(made);
  }

  CUdeviceptr reserve(size_t size) {
    CUdeviceptr made = 0;
    ok(cuMemAddressReserve(&made, size, 0, 0, 0));
    undo.emplace_back([made, size] { return cuMemAddressFree(made, size); });
    return made;
  }

  CUmemGenericAllocationHandle create(size_t size = page, int device = 0) {
    CUmemGenericAllocationHandle made = 0;
    const CUmemAllocationProp properties = on_device(device);
    ok(cuMemCreate(&made, size, &properties, 0));
    undo.emplace_back([made] { return cuMemRelease(made); });
    return made;
  }

  CUdeviceptr map(CUdeviceptr address, CUmemGenericAllocationHandle handle, size_t size = page) {
    ok(cuMemMap(address, size, 0, handle, 0));
    undo.emplace_back([address, size] { return cuMemUnmap(address, size); });
    return address;
  }

  static int byte_at(CUdeviceptr address, CUstream reader) {
    unsigned char value = 0;
    ok(cuMemcpyAsync(address_of(&value), address, 1, reader));
    return value;
  }

  CUcontext contexts[2] = {};
  CUstream a = nullptr;
  CUstream b = nullptr;
  std::vector<std::function<CUresult()>> undo;
};

}  // namespace stand_in
