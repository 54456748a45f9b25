// Device memory and unified memory: both are allocated and freed in the same way.
#include <algorithm>
#include <atomic>
#include <utility>

#include "core/charge.hpp"
#include "os/memory.hpp"
#include "storage/cuda/cuda_pages.hpp"
#include "storage/cuda/peer_grants.hpp"
#include "tenure/cuda.hpp"
#include "tenure/error.hpp"

namespace tenure::cuda {
namespace {

struct DeviceAllocation {
  DeviceAllocation(Gpu& device, std::shared_ptr<Meter> meter, Place where)
      : gpu(device), charge(std::move(meter)), place(where) {}

  ~DeviceAllocation() {
    if (pointer != 0) {
      wait_out(place);  // cuda.h does not promise that freeing waits
      const DriverCall call(charge.meter());
      gpu.undo(gpu.driver().cuMemFree_v2, pointer);
    }
  }

  Gpu& gpu;
  Charge charge;
  Place place;
  Pointer pointer = 0;
};

class DeviceSource final : public Source {
 public:
  DeviceSource(Gpu& gpu, Kind kind, std::size_t page_size, std::size_t capacity,
               const std::vector<int>& peers)
      : Source({.place = {kind, gpu.index()},
                .page_size = page_size,
                .can_stitch = page_size != 0,
                .has_handles = page_size != 0},
               capacity),
        gpu_(gpu),
        peers_(peers),
        pages_(page_size != 0 ? make_page_driver(gpu, page_size, peers, shared_meter()) : nullptr) {
    gpu.context();  // now, and not under some allocator's lock
    if (!peers.empty()) {
      gpu.note_peers();
    }
  }

  std::size_t available() const override {
    return std::min(Source::available(), managed() ? unlimited : gpu_.free_memory());
  }

  std::optional<Storage> try_allocate(std::size_t size) override {
    auto allocation = std::make_shared<DeviceAllocation>(gpu_, shared_meter(), place());
    if (size != 0 && !(allocation->charge.try_add(size) && try_get(allocation->pointer, size))) {
      return std::nullopt;
    }
    return Storage(Region{place(), allocation->pointer, size}, allocation);
  }

  std::unique_ptr<VirtualMemory> try_reserve(std::size_t pages) override {
    return pages_ ? try_reserve_handle_memory(pages_, shared_meter(), pages) : nullptr;
  }

 private:
  bool managed() const noexcept { return place().kind == Kind::unified; }

  // Only plain allocations need this. It makes a context on each peer, of hundreds of megabytes.
  void enable_peers() {
    if (peers_enabled_.load(std::memory_order_acquire)) {
      return;
    }
    for (const int peer : peers_) {
      enable_plain_access(Gpu::open(peer), gpu_);
    }
    peers_enabled_.store(true, std::memory_order_release);
  }

  bool try_get(Pointer& pointer, std::size_t size) {
    enable_peers();
    const Driver& driver = gpu_.driver();
    const Scope scope = gpu_.enter();
    const DriverCall call(*shared_meter());
    Pointer made = 0;
    const bool fits =
        managed() ? driver.call_unless(error_out_of_memory, driver.cuMemAllocManaged, &made, size,
                                       attach_global)
                  : driver.call_unless(error_out_of_memory, driver.cuMemAlloc_v2, &made, size);
    pointer = fits ? made : 0;
    return fits;
  }

  Gpu& gpu_;
  const std::vector<int> peers_;
  std::atomic<bool> peers_enabled_{false};
  std::shared_ptr<PageDriver> pages_;
};

}  // namespace
}  // namespace tenure::cuda

namespace tenure {

std::shared_ptr<Source> cuda_source(CudaOptions options) {
  cuda::Gpu& gpu = cuda::Gpu::open(options.device);
  return std::make_shared<cuda::DeviceSource>(
      gpu, Kind::cuda, options.virtual_memory ? cuda::page_size_of(gpu) : 0,
      std::min(options.capacity.value_or(unlimited), gpu.total_memory()),
      options.peers ? cuda::capable_peers(gpu) : std::vector<int>());
}

std::shared_ptr<Source> unified_source(CudaOptions options) {
  cuda::Gpu& gpu = cuda::Gpu::open(options.device);
  if (!gpu.has_unified_memory()) {
    throw Error(ErrorCode::invalid_configuration,
                gpu.name() + " has no unified memory that the host can use while kernels run");
  }
  // Its pages move to the host when the device is full.
  const std::size_t capacity = options.capacity.value_or(gpu.total_memory() + machine_memory());
  return std::make_shared<cuda::DeviceSource>(gpu, Kind::unified, 0, capacity, std::vector<int>());
}

}  // namespace tenure
