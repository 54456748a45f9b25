#include <thread>

#include "client.hpp"

namespace stand_in {
namespace {

using Streams = Client;

TEST_F(Streams, RunOnlyWhatAWaitCovers) {
  unsigned char* const host = pinned();
  host[0] = host[1] = host[2] = 0;
  ok(cuMemsetD8Async(address_of(host), 1, 1, a));
  CUevent event = event_on(a);
  ok(cuMemsetD8Async(address_of(host + 1), 2, 1, a));
  ok(cuMemsetD8Async(address_of(host + 2), 3, 1, b));
  returns(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(stand_in_pending_work(a), 2U);
  ok(cuEventSynchronize(event));
  EXPECT_EQ(host[0] + host[1] + host[2], 1);
  returns(cuStreamQuery(a), CUDA_ERROR_NOT_READY);
  stand_in_run_all();
  ok(cuStreamQuery(a));
  EXPECT_EQ(host[0] + host[1] + host[2], 6);
}

TEST_F(Streams, ReadPageableMemoryAtOnceAndPinnedMemoryLate) {
  const CUdeviceptr block = allocate();
  unsigned char* const host = pinned();
  unsigned char pageable = *host = 1;
  ok(cuMemcpyAsync(block, address_of(&pageable), 1, a));
  ok(cuMemcpyAsync(block + 1, address_of(host), 1, a));
  pageable = *host = 2;
  EXPECT_EQ(byte_at(block, a), 1);
  EXPECT_EQ(byte_at(block + 1, a), 2);
  ok(cuMemcpyAsync(address_of(host + 1), address_of(host), 1, a));
  EXPECT_EQ(host[1], 2);
}

TEST_F(Streams, RunABatchInTheirOrderAndItsCopiesInNone) {
  const CUdeviceptr block = allocate();
  CUmemcpyAttributes attributes{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, {}, {}, 0};
  const auto batch = [&](CUdeviceptr second_source, CUstream stream) {
    CUdeviceptr to[] = {block + 8, block + 16};
    CUdeviceptr from[] = {block, second_source};
    size_t sizes[] = {4, 4};
    size_t first = 0;
    return cuMemcpyBatchAsync_v2(to, from, sizes, 2, &attributes, &first, 1, stream);
  };
  ok(cuMemsetD8Async(block, 7, 4, a));
  ok(batch(block, a));
  EXPECT_EQ(byte_at(block + 19, a), 7);
  breaks("race", batch(block + 10, a), CUDA_SUCCESS);
  breaks("argument", batch(block, nullptr));
  attributes.srcAccessOrder = 0;
  breaks("argument", batch(block, a));
}

TEST_F(Streams, UnorderedAccessesRaceIfOneWrites) {
  const CUdeviceptr block = allocate();
  ok(cuMemcpyAsync(block + 100, block, 8, a));
  ok(cuMemcpyAsync(block + 108, block, 8, b));
  breaks("race", cuMemsetD8Async(block + 7, 0, 1, b), CUDA_SUCCESS);
  breaks("race", cuMemcpyAsync(block + 200, block + 107, 1, b), CUDA_SUCCESS);
  breaks("race", cuMemcpyAsync(block + 300, block + 304, 8, b), CUDA_SUCCESS);
  CUstream between = stream();
  ok(cuStreamWaitEvent(between, event_on(a), 0));
  ok(cuStreamWaitEvent(b, event_on(between), 0));
  ok(cuMemsetD8Async(block, 0, page, b));
}

TEST_F(Streams, TwoMappingsOfAPageShareBytesAndRaces) {
  const CUdeviceptr base = reserve(2 * page);
  const auto handle = create();
  map(base, handle);
  map(base + page, handle);
  ok(grant(base, 2 * page));
  ok(cuMemsetD8Async(base, 7, 2, a));
  breaks("race", cuMemsetD8Async(base + page + 1, 8, 1, b), CUDA_SUCCESS);
  EXPECT_EQ(byte_at(base + page, a), 7);
}

TEST_F(Streams, TheLegacyStreamOrdersBlockingStreamsOnly) {
  const CUdeviceptr block = allocate();
  ok(cuMemsetD8Async(block, 1, 1, stream(0)));
  ok(cuMemsetD8Async(block, 2, 1, nullptr));
  ok(cuMemsetD8Async(block, 3, 1, reinterpret_cast<CUstream>(per_thread_handle)));
  EXPECT_EQ(byte_at(block, reinterpret_cast<CUstream>(legacy_handle)), 3);
  ok(cuMemsetD8Async(block, 4, 1, nullptr));
  breaks("race", cuMemsetD8Async(block, 5, 1, a), CUDA_SUCCESS);
}

TEST_F(Streams, HandlesAreReusedButIdsAndWorkAreNot) {
  const CUdeviceptr block = allocate();
  CUstream old = nullptr;
  unsigned long long ids[2] = {};
  ok(cuStreamCreate(&old, CU_STREAM_NON_BLOCKING));
  ok(cuStreamGetId(old, &ids[0]));
  ok(cuMemsetD8Async(block, 9, 1, old));
  ok(cuStreamDestroy_v2(old));
  breaks("handle", cuStreamQuery(old), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(stream(), old);
  ok(cuStreamGetId(old, &ids[1]));
  EXPECT_NE(ids[0], ids[1]);
  ok(cuStreamQuery(old));
  ok(cuCtxSynchronize());
  EXPECT_EQ(byte_at(block, a), 9);
}

TEST_F(Streams, AnEventIsRecordedInItsContextAndAwaitedInAny) {
  ok(cuMemsetD8Async(allocate(), 0, 1, a));
  CUevent event = event_on(a);
  ok(cuCtxSetCurrent(contexts[1]));
  breaks("event-context", cuEventRecord(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  ok(cuCtxSynchronize());
  EXPECT_EQ(stand_in_pending_work(a), 1U);
  ok(cuStreamWaitEvent(nullptr, event, 0));
  ok(cuStreamSynchronize(nullptr));
  EXPECT_EQ(stand_in_pending_work(a), 0U);
}

TEST_F(Streams, AHeldStreamBlocksUntilReleased) {
  stand_in_hold_stream(a);
  ok(cuStreamWaitEvent(b, event_on(a), 0));
  stand_in_run_all();
  stand_in_set_hold_timeout_ms(1);
  breaks("deadlock", cuStreamSynchronize(b), CUDA_ERROR_LAUNCH_TIMEOUT);
  stand_in_set_hold_timeout_ms(60'000);
  std::thread releaser([&] {
    while (stand_in_calls_to("cuStreamSynchronize") < 2) {
      std::this_thread::yield();
    }
    stand_in_release_stream(a);
  });
  ok(cuStreamSynchronize(b));
  releaser.join();
}

TEST_F(Streams, AHostFunctionMayNotCallTheDriver) {
  CUresult result = CUDA_SUCCESS;
  ok(cuLaunchHostFunc(
      a, [](void* out) { *static_cast<CUresult*>(out) = cuCtxSynchronize(); }, &result));
  breaks("host-function", cuStreamSynchronize(a), CUDA_SUCCESS);
  returns(result, CUDA_ERROR_NOT_PERMITTED);
}

TEST_F(Streams, ServeManyThreads) {
  const CUdeviceptr block = allocate();
  int total = 0;  // only the order of stream `a` protects it
  std::vector<std::thread> threads(4);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::thread([&, i] {
      returns(cuCtxSetCurrent(contexts[0]), CUDA_SUCCESS);
      for (int round = 0; round < 200; ++round) {
        cuMemsetD8Async(block + i, 1, 1, reinterpret_cast<CUstream>(per_thread_handle));
        cuLaunchHostFunc(
            a, [](void* sum) { ++*static_cast<int*>(sum); }, &total);
        returns(cuCtxSynchronize(), CUDA_SUCCESS);
      }
    });
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  EXPECT_EQ(total, 800);
}

}  // namespace
}  // namespace stand_in
