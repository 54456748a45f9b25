// PyTorch's allocator without PyTorch, so that the sanitizers see it. Devices stay open for good,
// so each test runs in a process of its own.
#include <atomic>
#include <list>
#include <random>
#include <thread>

#include "adapters/device_allocator.hpp"
#include "adapters/ipc/other_process.hpp"
#include "base/undo.hpp"
#include "support/graphs.hpp"
#include "support/pools.hpp"

namespace tenure::test {
namespace {

using namespace adapters;

std::atomic<std::int64_t> traced_reserved_bytes = 0;

const TorchCudaShim test_shim{
    .current_stream = [](int) { return TorchStream{}; },
    .free_memory = [] { return false; },
    .is_profiling = [] { return false; },
    .gather_context = [](bool) -> TorchContext { return std::make_shared<int>(); },
    .record =
        [](const TorchEvent& event) {
          const auto size = static_cast<std::int64_t>(event.size);
          if (event.action == TorchEvent::segment_alloc ||
              event.action == TorchEvent::segment_map) {
            traced_reserved_bytes += size;
          } else if (event.action == TorchEvent::segment_free ||
                     event.action == TorchEvent::segment_unmap) {
            traced_reserved_bytes -= size;
          }
        }};

// It leaves by `_exit`, since the open device would count as a leak.
void with_device(const char* spec, const std::function<void(TorchCudaDevice&)>& test) {
  const OtherProcess process([&](const Channel&) {
    static tenure_allocator* const handle = tenure_open(spec);
    DeviceAllocator::set_opener([](int, char*, std::size_t) { return handle; });
    tenure_adapters_torch_cuda_attach(&test_shim);
    TorchCudaDevice& device = *tenure_adapters_torch_cuda_device(0, true);
    test(device);

    device.empty_cache(default_pool);
    DeviceAllocator::open(0).allocator()->check();
    EXPECT_EQ(device.stats().allocation[0].current, 0);
    EXPECT_EQ(device.stats().reserved_bytes[0].current, 0);
    EXPECT_EQ(STAND_IN(physical_bytes)(0), 0U);
    EXPECT_STREQ(STAND_IN(take_violations)(), "");
    std::fflush(stdout);
    ::_exit(testing::Test::HasFailure() ? 1 : 0);
  });
}

SegmentAllocator driver_segments() {
  return [source = cuda_source()](std::size_t size) -> std::shared_ptr<void> {
    const auto storage = std::make_shared<Storage>(source->allocate(size));
    return {storage, storage->region().pointer()};
  };
}

// Every byte of it has one value.
class Tensor {
 public:
  Tensor(std::size_t size, const TestStream& stream, char value)
      : region_{{Kind::cuda},
                reinterpret_cast<Address>(
                    tenure_adapters_torch_cuda_allocate(0, size, {stream.raw()})),
                size},
        stream_(stream),
        value_(value) {}
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() { EXPECT_TRUE(tenure_adapters_torch_cuda_free(region_.pointer())); }

  void write() const { fill(region_, value_, stream_); }
  void check() const { EXPECT_EQ(last_byte(region_, stream_), value_); }

  // Its last use, which nothing but `record_stream` orders before a reuse.
  void hand_to(const TestStream& other) const {
    Fence::record(region_.place, stream_).hold(region_.place, other);
    fill(region_, '?', other);
    tenure_adapters_torch_cuda_record_stream(region_.pointer(), other.raw());
  }

 private:
  Region region_;
  Stream stream_;
  char value_;
};

void work_at_random(TorchCudaDevice& device, unsigned seed, const TestStream& stream,
                    const TestStream& other) {
  std::mt19937 random(seed);
  const StreamFilter this_thread = [id = std::this_thread::get_id()](void*) {
    return id == std::this_thread::get_id();
  };
  std::list<Tensor> tensors;
  for (unsigned long long round = 1; round <= 12; ++round) {
    const PoolId pool{seed, round};
    device.retain_pool(pool, round % 3 == 0 ? driver_segments() : nullptr);
    if (round % 4 == 0) {
      device.set_no_split(pool);
    }
    for (int step = 0; step < 30; ++step) {
      const bool is_private = random() % 2 == 0;
      if (is_private) {
        device.begin_scope(pool, this_thread, stream.raw());
      }
      const std::size_t size = 1 + random() % (std::size_t{1} << (8 + random() % 15));
      tensors.emplace_back(size, stream, static_cast<char>('a' + random() % 26)).write();
      if (is_private) {
        device.end_scope(pool);
        device.release_pool(pool);
      }
      while (tensors.size() > 6 + random() % 6) {
        const auto chosen = std::next(tensors.begin(), random() % tensors.size());
        random() % 3 == 0 ? chosen->hand_to(other) : chosen->check();
        tensors.erase(chosen);
      }
    }
    device.release_pool(pool);
  }
}

class TorchDevices : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Specs, TorchDevices,
                         testing::Values("pool(cuda:0)", "pool(cuda:0(virtual_memory=off))"));

TEST_P(TorchDevices, ThreadsUsePoolsWhileAnotherWatchesAndEmptiesTheCache) {
  NEEDS_STAND_IN();
  with_device(GetParam(), [](TorchCudaDevice& device) {
    static const auto& streams = *new std::array<TestStream, 3>;  // they are registered for good
    std::atomic<int> working = 2;
    const auto work = [&](unsigned index) {
      work_at_random(device, index, streams[index], streams[0]);
      --working;
    };
    const std::jthread first(work, 1);
    const std::jthread second(work, 2);
    for (int turn = 0; working != 0; ++turn) {
      tenure_adapters_torch_cuda_trace(turn % 4 != 0);
      for (const TorchSegmentInfo& segment : device.snapshot([] {})) {
        for (const TorchBlockInfo& block : segment.blocks) {
          EXPECT_LE(reinterpret_cast<Address>(block.pointer) - segment.address,
                    segment.size - block.size);
        }
      }
      device.stats();
      if (turn % 16 == 0) {
        device.empty_cache(default_pool);
      }
      std::this_thread::yield();
    }
  });
}

TEST_P(TorchDevices, TheTracedSegmentsAddUpToTheReservedBytes) {
  NEEDS_STAND_IN();
  with_device(GetParam(), [](TorchCudaDevice& device) {
    static const auto& streams = *new std::array<TestStream, 2>;
    tenure_adapters_torch_cuda_trace(true);
    work_at_random(device, 3, streams[0], streams[1]);
    EXPECT_EQ(traced_reserved_bytes, device.stats().reserved_bytes[0].current);
    EXPECT_EQ(traced_reserved_bytes, STAND_IN(physical_bytes)(0));
    EXPECT_GT(traced_reserved_bytes, 0);
  });
}

TEST_P(TorchDevices, APoolSurvivesTheFailureOfAnyDriverCall) {
  NEEDS_STAND_IN();
  with_device(GetParam(), [](TorchCudaDevice& device) {
    static const auto& stream = *new TestStream;
    for (const int error : {2, 999}) {  // out of memory, and unknown
      for (unsigned long long nth = 1;; ++nth) {
        const PoolId pool{0, nth};
        device.begin_scope(
            pool, [](void*) { return true; }, stream.raw());
        std::list<Tensor> tensors;
        STAND_IN(fail_nth)(nth, error, nullptr, 0);
        for (const std::size_t size : {100UL, 3 * MiB, 5 * MiB}) {
          succeeds([&] { tensors.emplace_back(size, stream, 'x'); });
        }
        STAND_IN(cancel_fault)();
        EXPECT_GE(tensors.size(), 2U);
        tensors.emplace_back(5 * MiB, stream, 'y');
        std::for_each(tensors.begin(), tensors.end(), std::mem_fn(&Tensor::write));
        std::for_each(tensors.begin(), tensors.end(), std::mem_fn(&Tensor::check));
        tensors.clear();
        device.end_scope(pool);
        device.release_pool(pool);
        device.empty_cache(default_pool);
        ASSERT_EQ(STAND_IN(physical_bytes)(0), 0U) << nth;
        if (STAND_IN(fault_fired)() == nullptr) {
          break;
        }
      }
    }
  });
}

}  // namespace
}  // namespace tenure::test
