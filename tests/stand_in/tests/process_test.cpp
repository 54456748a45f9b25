#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "client.hpp"

namespace stand_in {
namespace {

using Calls = Client;

TEST_F(Calls, AreFoundByTheirBaseNames) {
  void* function = nullptr;
  CUdriverProcAddressQueryResult status = 0;
  ok(cuGetProcAddress_v2("cuMemAlloc", &function, 13000, 0, &status));
  EXPECT_EQ(function, reinterpret_cast<void*>(&cuMemAlloc_v2));
  ok(cuGetProcAddress_v2("cuGetExportTable", &function, 13000, 0, &status));
  EXPECT_EQ(function, nullptr);
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

TEST_F(Calls, NeedALiveContextAndARealDevice) {
  CUdeviceptr block = 0;
  CUcontext context = nullptr;
  breaks("device", cuDevicePrimaryCtxRetain(&context, 2), CUDA_ERROR_INVALID_DEVICE);
  ok(cuCtxPopCurrent_v2(nullptr));
  breaks("context", cuMemAlloc_v2(&block, 1), CUDA_ERROR_INVALID_CONTEXT);
  breaks("context", cuCtxPopCurrent_v2(nullptr), CUDA_ERROR_INVALID_CONTEXT);
  breaks("context", cuDevicePrimaryCtxRelease_v2(0), CUDA_SUCCESS);
  breaks("context", cuCtxPushCurrent_v2(contexts[0]), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  ok(cuDevicePrimaryCtxRetain(&context, 0));
}

TEST_F(Calls, NeedARetainAfterAReset) {
  ok(cuDevicePrimaryCtxReset_v2(1));
  breaks("context", cuCtxPushCurrent_v2(contexts[1]), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  ok(cuDevicePrimaryCtxRetain(&contexts[1], 1));
  ok(cuCtxSetCurrent(contexts[1]));
  ok(cuDevicePrimaryCtxRelease_v2(1));
}

TEST_F(Calls, KeepFailingOnADeviceWhoseKernelFaulted) {
  stand_in_fault_kernel(0);
  returns(cuStreamQuery(a), CUDA_ERROR_ILLEGAL_ADDRESS);
  returns(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  ok(cuCtxSetCurrent(contexts[1]));
  ok(cuCtxSynchronize());
}

TEST_F(Calls, TheNthFailsWithNoEffect) {
  CUdeviceptr block = 0;
  stand_in_fail_nth(2, CUDA_ERROR_UNKNOWN, nullptr, 0);
  ok(cuMemAlloc_v2(&block, 1));
  ok(cuMemFree_v2(block));
  EXPECT_EQ(stand_in_fault_fired(), nullptr);
  returns(cuMemAlloc_v2(&block, 1), CUDA_ERROR_UNKNOWN);
  EXPECT_STREQ(stand_in_fault_fired(), "cuMemAlloc_v2");
  EXPECT_EQ(stand_in_live(STAND_IN_DEVICE_ALLOCATIONS), 0U);

  stand_in_fail_nth(1, CUDA_ERROR_UNKNOWN, "cuMemFree_v2", 0);
  ok(cuMemAlloc_v2(&block, 1));
  returns(cuMemFree_v2(block), CUDA_ERROR_UNKNOWN);
  stand_in_fail_nth(1, CUDA_ERROR_UNKNOWN, nullptr, 1);
  returns(cuMemFree_v2(block), CUDA_ERROR_UNKNOWN);
  stand_in_fail_nth(1, CUDA_ERROR_UNKNOWN, nullptr, 1);
  stand_in_cancel_fault();
  ok(cuMemFree_v2(block));
  EXPECT_EQ(stand_in_calls(), 7U);
  EXPECT_EQ(stand_in_calls_to("cuMemFree_v2"), 4U);
}

TEST_F(Calls, AreViolationsAfterShutdown) {
  stand_in_begin_shutdown();
  breaks("shutdown", cuStreamQuery(a), CUDA_ERROR_DEINITIALIZED);
}

TEST_F(Calls, AreViolationsInAForkedChild) {
  const pid_t child = ::fork();
  if (child == 0) {
    breaks("fork", cuStreamQuery(a), CUDA_ERROR_NOT_INITIALIZED);
    ::_exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// Each of these runs in a new process, which has not called the driver yet.
class Process : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static void exits(int status, const char* message, const std::function<void()>& program) {
    EXPECT_EXIT((program(), std::exit(0)), testing::ExitedWithCode(status), message);
  }

  static CUdeviceptr start_and_allocate() {
    CUcontext context = nullptr;
    CUdeviceptr block = 0;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemAlloc_v2(&block, 100);
    return block;
  }
};

TEST_F(Process, DiesWhenTheHostTouchesDeviceMemory) {
  EXPECT_DEATH(*reinterpret_cast<volatile char*>(start_and_allocate()) = 1, "");
}

TEST_F(Process, FailsForAViolationThatNobodyTook) {
  exits(1, "cuCtxSynchronize: .init.", [] { cuCtxSynchronize(); });
}

TEST_F(Process, FailsForALeakUnlessTheDriverHasShutDown) {
  exits(1, ".leak. device allocations: 1", [] { start_and_allocate(); });
  exits(0, "", [] {
    start_and_allocate();
    stand_in_begin_shutdown();
  });
}

TEST_F(Process, MayFreeInAnExitHandlerAndGetsItsReport) {
  const std::string path = testing::TempDir() + "stand_in_" + std::to_string(::getpid());
  ::setenv("STAND_IN_REPORT", path.c_str(), 0);  // the new process keeps this one's path
  exits(0, "", [] {
    static CUdeviceptr block = 0;
    std::atexit([] { cuMemFree_v2(block); });
    block = start_and_allocate();
  });
  ::unsetenv("STAND_IN_REPORT");
  std::string report;
  std::getline(std::ifstream(path), report);
  ::unlink(path.c_str());
  EXPECT_EQ(report, R"({"memory_calls": 2, "peak_physical_bytes": [100, 0]})");
}

TEST_F(Process, TakesItsDevicesFromTheEnvironment) {
  exits(CUDA_ERROR_NO_DEVICE, "", [] {
    ::setenv("STAND_IN_DEVICES", "0", 1);
    std::exit(cuInit(0));
  });
  exits(0, "", [] {
    ::setenv("STAND_IN_MEMORY", "99", 1);
    start_and_allocate();  // a leak, if it fitted
  });
}

}  // namespace
}  // namespace stand_in
