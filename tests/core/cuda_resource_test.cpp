#include "support/cuda.hpp"
#include "support/errors.hpp"

#ifndef TENURE_HAS_CCCL

TEST(CcclResource, MeetsTheConcepts) {
  GTEST_SKIP() << "it was built without CCCL, which comes with the CUDA toolkit";
}

#else

#include <thread>

#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1
#include "tenure/cuda_resource.hpp"

namespace tenure::test {
namespace {

using ::cuda::mr::device_accessible;
using ::cuda::mr::host_accessible;
using SharedResource = CudaResource<host_accessible, device_accessible>;

static_assert(::cuda::mr::resource_with<DeviceResource, device_accessible>);
static_assert(!::cuda::mr::resource_with<DeviceResource, host_accessible>);
static_assert(::cuda::mr::resource_with<SharedResource, host_accessible, device_accessible>);
static_assert(std::is_nothrow_copy_constructible_v<DeviceResource>);

::cuda::stream_ref ref_of(const TestStream& stream) {
  return {reinterpret_cast<cudaStream_t>(stream.raw())};
}

Region on_device(void* pointer, std::size_t size) {
  return {{Kind::cuda}, reinterpret_cast<Address>(pointer), size};
}

TEST(CcclResource, ServesThroughCcclsOwnReference) {
  const TestStream stream;
  DeviceResource resource(open_allocator("pool(cuda:0)"));
#if CCCL_VERSION < 3001000
  ::cuda::mr::async_resource_ref<device_accessible> erased(resource);
  void* const pointer = erased.allocate_async(1000, 8192, ref_of(stream));
  EXPECT_GE(resource.allocator().stats().live_bytes, 1000U);
  erased.deallocate_async(pointer, 1000, 8192, ref_of(stream));
#else
  ::cuda::mr::resource_ref<device_accessible> erased(resource);
  void* const pointer = erased.allocate(ref_of(stream), 1000, 8192);
  EXPECT_GE(resource.allocator().stats().live_bytes, 1000U);
  erased.deallocate(ref_of(stream), pointer, 1000, 8192);
#endif
  EXPECT_EQ(reinterpret_cast<Address>(pointer) % 8192, 0U);
  EXPECT_EQ(resource.allocator().stats().live_bytes, 0U);
}

TEST(CcclResource, CopiesShareTheAllocator) {
  DeviceResource resource(open_allocator("pool(cuda:0)"));
  DeviceResource same = resource;
  EXPECT_TRUE(same == resource);
  EXPECT_TRUE(same != DeviceResource(open_allocator("pool(cuda:0)")));
  same.deallocate_sync(resource.allocate_sync(100), 100);
  EXPECT_EQ(resource.allocator().stats().peak_live_bytes, 100U);
  EXPECT_EQ(resource.allocator().stats().live_bytes, 0U);
}

// The stand-in fails it if the two fills have no order between them.
TEST(CcclResource, ASynchronousBlockSuitsAnyStream) {
  const TestStream first;
  const TestStream second;
  DeviceResource resource(open_allocator("pool(cuda:0, limit=2MiB)"));
  void* const old = resource.allocate(ref_of(first), 2 * MiB);
  fill(on_device(old, 2 * MiB), 'a', first);
  resource.deallocate(ref_of(first), old, 2 * MiB);
  void* const next = resource.allocate_sync(2 * MiB);
  fill(on_device(next, 16), 'b', second);
  EXPECT_EQ(contents(on_device(next, 16), second), std::string(16, 'b'));
  EXPECT_THROW((void)resource.allocate_sync(1), std::bad_alloc);
  resource.deallocate_sync(next, 2 * MiB);
}

TEST(CcclResource, TakesTheNullStreamAsTheProgramWasBuiltTo) {
  DeviceResource resource(open_allocator("pool(cuda:0, limit=2MiB)"));
  const ::cuda::stream_ref null{cudaStream_t{}};
  const Stream own = Stream::from_pointer(cudaStreamPerThread);
  const auto use = [&](char letter, bool read) {
    void* const pointer = resource.allocate(null, 2 * MiB);
    fill(on_device(pointer, 16), letter, own);
    if (read) {
      EXPECT_EQ(contents(on_device(pointer, 16), own), std::string(16, letter));
    }
    resource.deallocate(null, pointer, 2 * MiB);
  };
  use('a', false);
  std::thread(use, 'b', true).join();
}

TEST(CcclResource, RefusesMemoryThatLacksAProperty) {
  EXPECT_THAT([] { DeviceResource(open_allocator("pool(host)")); },
              fails_with(ErrorCode::not_accessible, "no device can address host"));
  EXPECT_THAT([] { SharedResource(open_allocator("pool(cuda:0)")); },
              fails_with(ErrorCode::not_accessible, "the host cannot address cuda:0"));
  EXPECT_EQ(SharedResource(open_allocator("pool(pinned)")).allocator().place().kind, Kind::pinned);
}

}  // namespace
}  // namespace tenure::test

#endif
