#include <algorithm>
#include <memory_resource>
#include <sstream>

#include "docs/context.hpp"
#include "tenure/cuda_resource.hpp"

namespace {

// RMM's double.
namespace rmm::mr {
std::optional<tenure::DeviceResource> current;

void set_current_device_resource(const tenure::DeviceResource& resource) {
  current = resource;
}
}  // namespace rmm::mr

TEST(Pool, TheNextOwnerComesAfterBothStreams) {
  const TestStream compute;
  const TestStream copies;
  const std::size_t size = 2 * tenure::MiB;
  tenure::Pool pool(tenure::cuda_source(), {.limit = size});
  const auto launch_on = [&](tenure::Stream stream, tenure::Block used) {
    tenure::fill(on_device(used.address, size), 1, stream);
  };
#include "streams/streams.cpp"
  const tenure::Buffer next(pool, size, compute);
  EXPECT_EQ(next.address(), block.address);
  tenure::fill(next.region(), 2, compute);  // without the wait, the stand-in reports a race
  tenure::synchronize(pool.place());
  EXPECT_EQ(first_byte(next.region(), compute), 2);
}

TEST(Pool, KeepsTheMemoryOfAGraph) {
  const tenure::test::CurrentDevice device(0);
  const TestStream stream;
  const stand_in::CUstream raw_stream = stream.raw();
  stand_in::CUgraph graph = nullptr;
  const auto pool = std::make_shared<tenure::Pool>(tenure::cuda_source());
  const stand_in::CUstreamCaptureMode cudaStreamCaptureModeGlobal{};
  const auto cudaStreamBeginCapture = CU(cuStreamBeginCapture_v2);
  const auto cudaStreamEndCapture = CU(cuStreamEndCapture);
  const auto run_model = [](tenure::Pool& from, tenure::Stream on) {
    tenure::test::use_and_free(from, 4 * tenure::MiB, on);
  };
#include "streams/graphs.cpp"
  pool->trim();
  EXPECT_EQ(pool->pool_stats().graph_bytes, 4 * tenure::MiB);
  EXPECT_EQ(CU(cuGraphDestroy)(graph), 0);
}

TEST(Pool, Tags) {
  tenure::Pool pool(tenure::host_source());
#include "sharing/tags.cpp"
  const tenure::Buffer buffer(pool, 4096);
  EXPECT_EQ(pool.tag_stats().at(0).tag, "kv_cache");
}

TEST(Pool, ABufferGrowsInPlace) {
  const TestStream stream;
  const auto pool = std::make_shared<tenure::Pool>(tenure::cuda_source());
  const std::size_t tokens = 1000;
  const std::size_t bytes_per_token = 4096;
#include "sharing/a-buffer-that-grows-in-place.cpp"
  tenure::fill(cache.region(), 7, stream);
  EXPECT_EQ(last_byte(cache.region(), stream), 7);
  EXPECT_EQ(pool->stats().reserved_bytes, 4 * tenure::MiB);
}

TEST(Pool, ExplainsARefusal) {
  STAND_IN(set_total_memory)(0, STAND_IN(physical_bytes)(0) + 100 * tenure::MiB);
  const TestStream stream;
  const auto pool = as_pool(tenure::open_allocator("pool(cuda:0, limit=80MiB)"));
  const tenure::Storage outside = tenure::cuda_source()->allocate(10 * tenure::MiB);
  tenure::GraphMemory memory(pool);
  {
    const tenure::GraphCapture capture(memory, stream);
    const TestGraph graph(stream);
    tenure::test::use_and_free(*pool, 12 * tenure::MiB, stream);
  }
  const tenure::TagScope weights("weights");
  const tenure::Buffer model(*pool, 30 * tenure::MiB);
  tenure::test::use_and_free(*pool, 16 * tenure::MiB, stream);
  const tenure::TagScope kv("kv");
  const tenure::Buffer cache(*pool, 3584 * tenure::KiB);

  std::string shown =
#include "statistics/out-of-memory.text"
      ;
  std::ranges::replace(shown, '\n', ' ');
  const std::string_view handle = "stream 0x5a10";
  shown.replace(shown.find(handle), handle.size(), testing::PrintToString(tenure::Stream(stream)));
  EXPECT_EQ(pool->out_of_memory(50 * tenure::MiB).what() + std::string(" "), shown);
}

TEST(Pool, ServesAsAResource) {
#include "cuda-frameworks/c.cpp"
  EXPECT_EQ(pinned.allocator().stats().live_bytes, staging.size() * sizeof(float));
  void* const pointer = rmm::mr::current->allocate_sync(4096);
  EXPECT_EQ(rmm::mr::current->allocator().stats().live_bytes, 4096U);
  rmm::mr::current->deallocate_sync(pointer, 4096);
  rmm::mr::current.reset();
}

}  // namespace
