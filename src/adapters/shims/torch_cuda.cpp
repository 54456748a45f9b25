// PyTorch's CUDA allocator, as a subclass of its own interface. src/adapters/torch_cuda has the
// logic.
//
// That interface changes in most releases. So nothing here or in the base classes says `override`:
// a method that the installed version lacks is simply never called.
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "adapters/shims/torch_cuda_reports.hpp"

namespace tenure::adapters {
namespace {

// The free and the total bytes of the current device, also during a capture.
std::pair<std::size_t, std::size_t> memory_info() {
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  std::pair<std::size_t, std::size_t> bytes;
  C10_CUDA_CHECK(cudaMemGetInfo(&bytes.first, &bytes.second));
  return bytes;
}

bool run_free_memory_callbacks() {
  bool freed = false;
  for (const std::string& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
    freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
  }
  return freed;
}

void report_to_profiler(int device, void* pointer, std::int64_t size, std::size_t allocated,
                        std::size_t reserved) {
  const c10::Device place(c10::kCUDA, static_cast<DeviceIndex>(device));
  if (pointer == nullptr) {
    c10::reportOutOfMemoryToProfiler(size, allocated, reserved, place);
  } else {
    c10::reportMemoryUsageToProfiler(pointer, size, allocated, reserved, place);
  }
}

class TenureAllocator final : public ReportMethods {
 public:
  static inline TenureAllocator* instance = nullptr;  // never destroyed

  using ReportMethods::ReportMethods;

  std::string name() { return is_parsing_settings_ ? native_.name() : "tenure"; }
  bool initialized() { return device_count != 0; }

  // PyTorch reads its settings at their first use, and insists that `backend` names the allocator.
  static void parse_settings() {
    is_parsing_settings_ = true;
    const auto done = c10::make_scope_exit([] { is_parsing_settings_ = false; });
    CUDAAllocatorConfig::release_lock_on_cudamalloc();
#if TENURE_TORCH_VERSION >= 210
    c10::CachingAllocator::AcceleratorAllocatorConfig::instance();
#endif
  }

  void init(int devices) {
    parse_settings();
#if TENURE_TORCH_VERSION >= 210
    shim_.memory_fraction = CUDAAllocatorConfig::per_process_memory_fraction();
#endif
    tenure_adapters_torch_cuda_attach(&shim_);
    device_count = devices;
  }

  // Blocks.

  c10::DataPtr allocate(std::size_t size) {
    if (!is_enabled_.load(std::memory_order_relaxed)) [[unlikely]] {
      return native().allocate(size);
    }
    const DeviceIndex device = current_device();
    return own(size != 0 ? allocate_on(device, size, current_stream(device)) : nullptr, device);
  }

  void* raw_alloc(std::size_t size) {
    return raw_alloc_with_stream(size, c10::cuda::getCurrentCUDAStream());
  }

  void* raw_alloc_with_stream(std::size_t size, cudaStream_t stream) {
    if (!is_enabled_.load(std::memory_order_relaxed)) [[unlikely]] {
      return native().raw_alloc_with_stream(size, stream);
    }
    const DeviceIndex device = current_device();
    const TorchStream current = current_stream(device);
    const TorchStream chosen = stream == current.handle ? current : TorchStream{stream, !stream};
    return size != 0 ? allocate_on(device, size, chosen) : nullptr;
  }

  void raw_delete(void* pointer) {
    if (pointer != nullptr && !try_free(pointer)) {
      native().raw_delete(pointer);  // which throws, unless it is an uncached one
    }
  }

  c10::DataPtr allocateWithAddress(std::size_t size, void* address) {
    const DeviceIndex device = current_device();
    return allocate_at(device, {address, 0, size, current_stream(device).handle, nullptr});
  }

  c10::DeleterFnPtr raw_deleter() const {
    return is_enabled_ ? &delete_block : native_.raw_deleter();
  }

  // Without caching, each tensor is an allocation of the driver's, as compute-sanitizer wants.
  bool isEnabled() const {
    return is_enabled_;
  }
  void enable(bool value) {
    native().enable(value);
    is_enabled_ = value;
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) {
    with_torch_errors(
        [&] { tenure_adapters_torch_cuda_record_stream(data.get(), stream.stream()); });
  }

  void* getBaseAllocation(void* pointer, std::size_t* size) {
    const Region base = with_torch_errors(
        [&] { return open_device(locate(pointer).first).base_allocation(pointer); });
    if (size != nullptr) {
      *size = base.size;
    }
    return reinterpret_cast<void*>(base.address);
  }

  // The cache.

  void cacheInfo(DeviceIndex device, std::size_t* largest) {
    *largest = std::max(*largest, call(device, &TorchCudaDevice::largest_free_block));
  }

  void emptyCache(PoolId pool) {
    for (DeviceIndex device = 0; device < device_count; ++device) {
      call_if_open(device, &TorchCudaDevice::empty_cache, pool);
    }
  }

  double getMemoryFraction(DeviceIndex device) {
    TorchCudaDevice* const found = find_device(device);
    return found != nullptr ? found->memory_fraction() : shim_.memory_fraction;
  }

  void setMemoryFraction(double fraction, DeviceIndex device) {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction);
    call(device, &TorchCudaDevice::set_memory_fraction, fraction);
  }

#if TENURE_TORCH_VERSION >= 210
  // These would be PyTorch's own reservations of addresses.
  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /*device*/) {
    return {};
  }
#endif

  void attachOutOfMemoryObserver(OutOfMemoryObserver observer) {
    const std::lock_guard guard(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

#if TENURE_TORCH_VERSION >= 212
  // Only a setting of PyTorch's own allocator makes it reject a request before it runs out.
  void attachOomRejectionObserver(OomRejectionObserver /*observer*/) {}
#endif

  // Other devices and processes.

  void enablePeerAccess(DeviceIndex device, DeviceIndex device_to_access) {
    with_torch_errors([&] { tenure_adapters_torch_cuda_enable_peer(device, device_to_access); });
  }

  // Mapped memory can be copied between devices that are not peers only by the call for peers. An
  // offloaded tensor is on neither device.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t size, cudaStream_t stream, bool are_peers) {
    if (are_peers || to_device == from_device || !is_on_device(to) || !is_on_device(from)) {
      return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
    }
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  void copy_data(void* to, const void* from, std::size_t size) const {
    C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDefault));
  }

  ShareableHandle shareIpcHandle(void* pointer) {
    auto [handle, offset] = call(locate(pointer).first, &TorchCudaDevice::share, pointer);
    return {offset, std::move(handle)};
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) {
    std::shared_ptr<void> base;
    const bool is_tenures = with_torch_errors(
        [&] { return tenure_adapters_torch_cuda_open_shared(handle, current_device(), base); });
    return is_tenures ? base : native().getIpcDevPtr(std::move(handle));
  }

 private:
  static bool is_on_device(const void* pointer) {
    cudaPointerAttributes attributes{};
    C10_CUDA_CHECK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type == cudaMemoryTypeDevice;
  }

  CUDAAllocator& native() {
    std::call_once(native_started_, [&] { native_.init(c10::cuda::device_count()); });
    return native_;
  }

  void* allocate_on(DeviceIndex device, std::size_t size, TorchStream stream) {
    try {
      return trace_allocation(tenure_adapters_torch_cuda_allocate(device, size, stream));
    } catch (const OutOfMemory& error) {
      run_out(device, size, error);
    } catch (const Error& error) {
      throw_as_torchs(error);
    }
  }

  // Programs that search for a batch size look for PyTorch's own words.
  [[noreturn, gnu::cold]] void run_out(DeviceIndex device, std::size_t size,
                                       const OutOfMemory& error) {
    std::unique_lock guard(observers_mutex_);
    const std::vector<OutOfMemoryObserver> observers = observers_;
    guard.unlock();
    const auto [free, total] = memory_info();
    for (const OutOfMemoryObserver& observer : observers) {
      observer(device, size, static_cast<std::size_t>(getMemoryFraction(device) * total), free);
    }
    using c10::CachingAllocator::format_size;
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                     size >> 60 != 0 ? "more than 1EB memory" : format_size(size), ". GPU ",
                     int{device}, " has a total capacity of ", format_size(total), " of which ",
                     format_size(free), " is free. Tenure: ", error.what());
  }

  static inline thread_local bool is_parsing_settings_ = false;

  std::once_flag native_started_;
  std::atomic<bool> is_enabled_ = true;
  std::mutex observers_mutex_;
  std::vector<OutOfMemoryObserver> observers_;

  TorchCudaShim shim_{
      .newest_scope_wins = TENURE_TORCH_VERSION >= 210,
      .current_stream = current_stream,
      .free_memory = run_free_memory_callbacks,
      .is_profiling = c10::memoryProfilingEnabled,
      .report_to_profiler = report_to_profiler,
      .gather_context = [](bool for_free) { return instance->history_.gather_context(for_free); },
      .record =
          [](const TorchEvent& event) {
            instance->history_.record(instance->history_.make_entry(event));
          }};
};

}  // namespace

// False if PyTorch has started CUDA already, or has a plugged-in allocator. This does not count as
// plugging one in, so the program can still do that.
TENURE_ADAPTERS_API bool tenure_torch_cuda_install() {
  CUDAAllocator* const present = get();
  if (TenureAllocator::instance == nullptr && !present->initialized() &&
      present->name() != "pluggable") {
    TenureAllocator::instance = new TenureAllocator(*present);
    allocator.store(TenureAllocator::instance);
    // `torch.accelerator` and offloading look here. The priority is that of PyTorch's own.
    c10::SetAllocator(c10::kCUDA, TenureAllocator::instance, TENURE_TORCH_VERSION >= 212 ? 1 : 0);
  }
  return get() == TenureAllocator::instance;
}

// For settings that name a backend, in case the program uses them before it starts CUDA. If they
// are wrong, the error comes again then.
TENURE_ADAPTERS_API void tenure_torch_cuda_parse_settings() noexcept {
  try {
    TenureAllocator::parse_settings();
  } catch (const std::exception&) {
  }
}

}  // namespace tenure::adapters
