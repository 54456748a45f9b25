#include <thread>

#include "client.hpp"

namespace stand_in {
namespace {

class Capture : public Client {
 protected:
  static void begin(CUstream on, int mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    ok(cuStreamBeginCapture_v2(on, mode));
  }

  CUgraphExec end(CUstream on) {
    CUgraph graph = nullptr;
    CUgraphExec instance = nullptr;
    ok(cuStreamEndCapture(on, &graph));
    ok(cuGraphInstantiateWithFlags(&instance, graph, 0));
    ok(cuGraphDestroy(graph));
    undo.emplace_back([instance] { return cuGraphExecDestroy(instance); });
    return instance;
  }

  static void ruined(CUstream on, CUresult result, CUresult expected, int line = __builtin_LINE()) {
    breaks("capture", result, expected, line);
    CUgraph graph = nullptr;
    returns(cuStreamEndCapture(on, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, line);
  }
};

TEST_F(Capture, HasOneIdOnAllItsStreamsAndTheNextHasAnother) {
  const auto id_on = [](CUstream on) {
    CUstreamCaptureStatus status = 0;
    cuuint64_t id = 0;
    ok(cuStreamGetCaptureInfo_v3(on, &status, &id, nullptr, nullptr, nullptr, nullptr));
    return id;
  };
  begin(a);
  const cuuint64_t first = id_on(a);
  EXPECT_NE(id_on(b), first);
  ok(cuStreamWaitEvent(b, event_on(a), 0));
  EXPECT_EQ(id_on(b), first);
  end(a);
  begin(a);
  EXPECT_NE(id_on(a), first);
  end(a);
}

TEST_F(Capture, RecordsWorkForEachLaunchAndKeepsItsBranches) {
  const CUdeviceptr block = allocate();
  begin(a);
  ok(cuMemsetD8Async(block, 5, 1, a));
  ok(cuStreamWaitEvent(b, event_on(a), 0));
  ok(cuMemcpyAsync(block + 1, block, 1, b));
  ok(cuStreamWaitEvent(a, event_on(b), 0));
  CUgraphExec graph = end(a);
  ok(cuStreamQuery(a));
  ok(cuGraphLaunch(graph, a));
  ok(cuGraphLaunch(graph, b));
  EXPECT_EQ(stand_in_pending_work(a), 1U);
  EXPECT_EQ(byte_at(block + 1, b), 5);

  begin(a);
  ok(cuStreamWaitEvent(b, event_on(a), 0));
  ok(cuMemsetD8Async(block, 1, 1, a));
  ok(cuMemsetD8Async(block, 2, 1, b));
  ok(cuStreamWaitEvent(a, event_on(b), 0));
  breaks("race", cuGraphLaunch(end(a), a), CUDA_SUCCESS);
}

TEST_F(Capture, AGraphNeedsItsAddressesAtLaunch) {
  CUdeviceptr block = 0;
  ok(cuMemAlloc_v2(&block, 8));
  begin(a);
  ok(cuMemsetD8Async(block, 5, 1, a));
  CUgraphExec graph = end(a);
  ok(cuMemFree_v2(block));
  breaks("bounds", cuGraphLaunch(graph, a));
}

TEST_F(Capture, UnsafeCallsNeedTheRelaxedMode) {
  CUevent outside = event_on(b);
  CUdeviceptr unused = 0;
  begin(a);
  ruined(a, cuMemAddressReserve(&unused, page, 0, 0, 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  begin(a);
  ruined(a, cuEventQuery(outside), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  begin(a);
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  ok(cuThreadExchangeStreamCaptureMode(&mode));
  allocate();
  ok(cuEventQuery(outside));
  ok(cuThreadExchangeStreamCaptureMode(&mode));
  end(a);
}

TEST_F(Capture, OnlyTheGlobalModeBindsOtherThreads) {
  CUevent outside = event_on(b);
  CUresult result = CUDA_SUCCESS;
  begin(a, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::thread([&] { ok(cuEventQuery(outside)); }).join();
  end(a);
  begin(a);
  std::thread([&] { result = cuEventQuery(outside); }).join();
  ruined(a, result, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST_F(Capture, SomeCallsConflictInEveryMode) {
  CUevent outside = event_on(b);
  unsigned long long id = 0;
  constexpr int unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const std::pair<std::function<CUresult()>, CUresult> cases[] = {
      {[&] { return cuStreamGetId(a, &id); }, unsupported},
      {[&] { return cuStreamQuery(a); }, unsupported},
      {[&] { return cuStreamSynchronize(a); }, unsupported},
      {[&] { return cuCtxSynchronize(); }, unsupported},
      {[&] { return cuEventQuery(event_on(a)); }, CUDA_ERROR_CAPTURED_EVENT},
      {[&] { return cuStreamWaitEvent(a, outside, 0); }, CUDA_ERROR_STREAM_CAPTURE_ISOLATION}};
  for (const auto& [wrong, expected] : cases) {
    begin(a, CU_STREAM_CAPTURE_MODE_RELAXED);
    ruined(a, wrong(), expected);
  }
}

TEST_F(Capture, OnABlockingStreamBarsTheLegacyStream) {
  const CUdeviceptr block = allocate();
  CUstream blocking = stream(0);
  int status = 0;
  breaks("capture", cuStreamBeginCapture_v2(nullptr, 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  begin(blocking);
  returns(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  ok(cuStreamIsCapturing(blocking, &status));
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  ruined(blocking, cuMemsetD8Async(block, 0, 1, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

TEST_F(Capture, EndsWhereItBeganWithItsBranchesJoined) {
  const CUdeviceptr block = allocate();
  CUgraph graph = nullptr;
  CUresult result = CUDA_SUCCESS;
  begin(a);
  ok(cuStreamWaitEvent(b, event_on(a), 0));
  ok(cuMemsetD8Async(block, 0, 1, b));
  breaks("capture", cuStreamEndCapture(a, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  begin(a);
  ok(cuStreamWaitEvent(b, event_on(a), 0));
  ruined(a, cuStreamEndCapture(b, &graph), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  begin(a);
  std::thread([&] { result = cuStreamEndCapture(a, &graph); }).join();
  ruined(a, result, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  begin(a);
  begin(b);
  ruined(a, cuStreamWaitEvent(a, event_on(b), 0), CUDA_ERROR_STREAM_CAPTURE_MERGE);
  returns(cuStreamEndCapture(b, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

}  // namespace
}  // namespace stand_in
