#include <cstring>
#include <filesystem>
#include <fstream>

#include "storage/cuda/gpu.hpp"
#include "support/child.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

stand_in::CUcontext current_context() {
  stand_in::CUcontext context = nullptr;
  EXPECT_EQ(CU(cuCtxGetCurrent)(&context), 0);
  return context;
}

TEST(CudaStorage, LeavesTheCallersContextAsItWas) {
  const auto work = [] {
    const Storage storage = cuda_source()->allocate(100);
    fill(storage, 1);
    return current_context();
  };
  EXPECT_EQ(work(), nullptr);
  const CurrentDevice last(static_cast<int>(cuda_devices().size()) - 1);
  stand_in::CUcontext before = current_context();
  EXPECT_EQ(work(), before);
}

TEST(CudaStorage, NamesADeviceThatIsNotThere) {
  EXPECT_THAT([] { open_source("gpu:99"); }, fails_with(ErrorCode::not_found, "no CUDA device 99"));
}

TEST(CudaStorage, KeepsTheSourceOfAQueuedCopyAlive) {
  const TestStream stream;
  const Storage device = cuda_source()->allocate(MiB);
  Pool pool(pinned_source());
  const std::array<std::function<View()>, 2> makers{
      [] { return View(pinned_source()->allocate(MiB)); },
      [&] { return share(Buffer(pool, MiB)); }};
  for (const auto& make : makers) {
    View source = make();
    std::memset(source.host_pointer(), 'a', MiB);
    copy(device, source, stream);
    source = {};
    std::memset(make().host_pointer(), 'b', MiB);
    EXPECT_EQ(contents(device, stream), std::string(MiB, 'a'));
    fill(device, 0, stream);
  }
}

TEST(CudaStorage, QueuesCopiesAndFencesWithoutWaiting) {
  NEEDS_STAND_IN();
  const TestStream stream;
  const TestStream other;
  const Storage pinned = pinned_source()->allocate(10);
  const Storage device = cuda_source()->allocate(10);
  fill(device, 'x', stream);
  const Fence filled = Fence::record(device.place(), stream);
  filled.hold(device.place(), other);
  copy(pinned, device, other);
  EXPECT_FALSE(filled.passed());
  EXPECT_EQ(contents(pinned, other), "xxxxxxxxxx");
  EXPECT_TRUE(filled.passed());
}

TEST(CudaStorage, CopiesBetweenDevicesOnTheirDefaultStreams) {
  NEEDS_TWO_DEVICES();
  Pool first(cuda_source());
  Pool second(cuda_source({.device = 1}));
  for (const Stream stream : {Stream{}, Stream{cuda::stream_per_thread}}) {
    const Buffer from(first, 100, stream);
    const Buffer to(second, 100, stream);
    fill(from.region(), 'a', stream);
    copy(to.region(), from.region(), stream);
    fill(from.region(), 'b', stream);
    EXPECT_EQ(contents(to.region(), stream), std::string(100, 'a'));
  }
}

TEST(CudaStorage, WaitsForEveryDeviceBeforePinnedMemoryIsUsedAgain) {
  NEEDS_TWO_DEVICES();
  const TestStream stream({Kind::cuda, 1});
  const Storage device = cuda_source({.device = 1})->allocate(100);
  const std::shared_ptr<Source> parts = view_source(pinned_source()->allocate(100));
  {
    const Storage part = parts->allocate(100);
    fill(part, 'a');
    copy(device, part.region(), stream);
  }
  fill(parts->allocate(100), 'b');
  EXPECT_EQ(contents(device, stream), std::string(100, 'a'));
}

TEST(CudaStorage, RefusesUnifiedMemoryThatTheHostCouldFaultOn) {
  NEEDS_STAND_IN();
  STAND_IN(set_attribute)(0, cuda::attribute_concurrent_managed_access, 0);
  EXPECT_THAT([] { unified_source(); },
              fails_with(ErrorCode::invalid_configuration, "kernels run"));
}

TEST(CudaStorage, LetsPeersAddressPlainAndMappedMemory) {
  NEEDS_TWO_DEVICES();
  int capable = 0;
  ASSERT_EQ(CU(cuDeviceCanAccessPeer)(&capable, 1, 0), 0);
  if (capable == 0) {
    GTEST_SKIP() << "device 1 cannot address device 0";
  }
  const TestStream peer({Kind::cuda, 1});
  const std::shared_ptr<Source> source = open_source("cuda:0(peers=on)");
  Pool pool(open_source("cuda:0(peers=on)"));
  for (const View& view : {View(source->allocate(100)), share(Buffer(pool, 100, peer))}) {
    fill(view, 'p', peer);
    EXPECT_EQ(contents(view, peer), std::string(100, 'p'));
  }
}

TEST(CudaStorage, MakesNoContextOnAPeerForMappedMemory) {
  NEEDS_STAND_IN();
  Pool pool(open_source("cuda:0(peers=on)"));
  const Buffer buffer(pool, 100);
  EXPECT_LE(STAND_IN(calls_to)("cuDevicePrimaryCtxRetain"), 1U);
  EXPECT_EQ(STAND_IN(calls_to)("cuCtxEnablePeerAccess"), 0U);
}

TEST(CudaStorage, GrowsByPlainAllocationsWithoutVirtualMemory) {
  NEEDS_STAND_IN();
  STAND_IN(set_attribute)(1, cuda::attribute_virtual_memory, 0);
  for (const char* spec : {"pool(cuda:0(virtual_memory=off))", "pool(cuda:1)"}) {
    const std::shared_ptr<Allocator> pool = open_allocator(spec);
    const Buffer buffer(*pool, 5 * MiB);
    EXPECT_EQ(STAND_IN(live)(STAND_IN_DEVICE_ALLOCATIONS), 1U);
    EXPECT_EQ(STAND_IN(live)(STAND_IN_HANDLES), 0U);
  }
}

TEST(CudaStorage, SaysWhenTheDeviceItselfIsFull) {
  NEEDS_STAND_IN();
  STAND_IN(set_total_memory)(0, 100 * MiB);
  const Storage elsewhere = cuda_source()->allocate(60 * MiB);
  EXPECT_FALSE(cuda_source()->try_allocate(60 * MiB));
  Pool pool(cuda_source());
  EXPECT_THAT([&] { Buffer(pool, 60 * MiB); },
              fails_with<OutOfMemory>(ErrorCode::out_of_memory, "no more to give"));
  EXPECT_TRUE(pool.try_allocate(40 * MiB));
}

TEST(PinnedStorage, WastesLessThanAPage) {
  const std::shared_ptr<Source> source = pinned_source();
  const Storage storage = source->allocate(135'790'592 + 1);
  EXPECT_LT(source->meter().used() - storage.size(), 4096U);
}

TEST(PinnedStorage, FallsBackForTheOneAllocationThatAFlagIsRefusedFor) {
  NEEDS_STAND_IN();
  STAND_IN(refuse_pinning)(cuda::host_device_map, 4096, 1);
  const std::shared_ptr<Source> source = pinned_source();
  for (const auto& [size, calls] : {std::pair(4 * KiB, 1U), {GiB, 2U}, {4 * KiB, 1U}}) {
    STAND_IN(reset_counts)();
    const Storage storage = source->allocate(size);
    EXPECT_EQ(STAND_IN(calls_to)("cuMemHostRegister_v2"), calls);
    EXPECT_EQ(storage.notes().size(), calls - 1);
    EXPECT_EQ(STAND_IN(live)(STAND_IN_REGISTRATIONS), 1U);
  }
  STAND_IN(refuse_pinning)(0, 0, cuda::error_out_of_memory);
  EXPECT_FALSE(source->try_allocate(4096));
  STAND_IN(reset_settings)();
  STAND_IN(refuse_pinning)(0, 0, cuda::error_not_supported);
  EXPECT_THAT([&] { source->allocate(1); }, fails_with(ErrorCode::driver, "NOT_SUPPORTED"));
}

TEST(PinnedStorage, ComesFromTheDriverWhereRegisteringIsUnsupported) {
  NEEDS_STAND_IN();
  // Another device's lack would give the memory a second address on all of them.
  for (const auto& [device, lack] : {std::pair(0, cuda::attribute_host_register),
                                     {1, cuda::attribute_host_pointer_for_registered}}) {
    STAND_IN(reset_settings)();
    STAND_IN(set_attribute)(device, lack, 0);
    const Storage storage = pinned_source()->allocate(100);
    EXPECT_EQ(STAND_IN(live)(STAND_IN_HOST_ALLOCATIONS), 1U);
    EXPECT_THAT(storage.notes(), testing::ElementsAre(testing::HasSubstr("the driver allocated")));
  }
}

TEST(PinnedStorage, FindsTheNodeByPciAddressAndNeverGuesses) {
  NEEDS_STAND_IN();
  std::string sysfs = testing::TempDir() + "tenure-XXXXXX";
  ASSERT_NE(::mkdtemp(sysfs.data()), nullptr);
  for (const auto& [id, node] : {std::pair("0000:1b", 0), {"0000:bd", 1}, {"0001:3b", -1}}) {
    const std::string folder = sysfs + "/bus/pci/devices/" + id + ":00.0";
    std::filesystem::create_directories(folder);
    std::ofstream(folder + "/numa_node") << node << '\n';
  }
  const auto node_of = [&](const char* id) {
    STAND_IN(set_pci_bus_id)(0, id);
    return cuda::Gpu::at(0).numa_node(sysfs);
  };
  EXPECT_EQ(node_of("0000:BD:00.0"), 1);
  EXPECT_EQ(node_of("00000000:BD:00.0"), 1);
  EXPECT_EQ(node_of("0001:3B:00.0"), std::nullopt);
  EXPECT_EQ(node_of("0000:77:00.0"), std::nullopt);
  std::filesystem::remove_all(sysfs);
}

bool refused_after_fork(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code() == ErrorCode::not_accessible &&
           std::string_view(error.what()).find("fork") != std::string_view::npos;
  }
  return false;
}

TEST(CudaAfterFork, TheChildIsRefusedAndMakesNoDriverCall) {
  const TestStream stream;
  std::optional<Pool> pool(cuda_source());
  Buffer buffer(*pool, 100, stream);
  Storage pinned = pinned_source()->allocate(100);
  fill(buffer.region(), 'p', stream);
  copy(pinned, buffer.region(), stream);
  EXPECT_TRUE(holds_in_child([&] {
    const bool refused = refused_after_fork([&] { Buffer(*pool, 1); }) &&
                         refused_after_fork([&] { fill(buffer.region(), 0); }) &&
                         refused_after_fork([] { cuda_source(); });
    buffer = {};
    pinned = {};
    pool->trim();
    pool.reset();
    return refused && (!on_stand_in() || *STAND_IN(take_violations)() == '\0');
  }));
  EXPECT_EQ(contents(pinned, stream), std::string(100, 'p'));
}

// In a process of its own. Exit handlers run newest first: Tenure's, the driver's, and the pool's.
[[noreturn]] void exit_with_a_static_pool() {
  static std::optional<Pool> pool;
  static Storage storage;
  if (on_stand_in()) {
    std::atexit(STAND_IN(begin_shutdown));
  }
  pool.emplace(cuda_source());
  storage = pinned_source()->allocate(100);
  copy(Region{pool->place(), pool->allocate(100).address, 100}, storage);
  std::exit(0);
}

TEST(CudaDeathTest, AStaticPoolMayOutliveTheDriver) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_a_static_pool(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenure::test
