// PyTorch's CUDA allocator, as a subclass of its own interface. src/adapters/torch_cuda has the
// logic.
//
// That interface changes in most releases. So nothing here says `override`: a method that the
// installed version lacks is simply never called.
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <unordered_set>

#include "adapters/shims/torch_cuda_reports.hpp"

namespace tenure::adapters {
namespace {

using c10::DeviceIndex;

[[noreturn, gnu::cold]] void throw_as_torchs(const Error& error) {
  C10_THROW_ERROR(Error, std::string("Tenure: ") + error.what());
}

template <typename Action>
auto with_torch_errors(Action action) -> decltype(action()) {
  try {
    return action();
  } catch (const Error& error) {
    throw_as_torchs(error);
  }
}

DeviceIndex current_device() {
  DeviceIndex device = 0;
  if (const cudaError_t error = c10::cuda::GetDevice(&device); error != cudaSuccess) [[unlikely]] {
    C10_CUDA_CHECK(error);
  }
  return device;
}

// The id of the default stream is 0, and that of an external stream is its handle.
TorchStream current_stream(int device) {
  const auto current = c10::cuda::getCurrentCUDAStream(static_cast<DeviceIndex>(device));
  if (current.id() == 0) {
    return {};
  }
  void* const handle = current.stream();
  return {handle, current.id() != reinterpret_cast<c10::StreamId>(handle)};
}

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

// The GPU trace is for `torch.cuda._sanitizer`.
void* trace_allocation(void* pointer) {
  if (const c10::impl::PyInterpreter* const trace = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*trace)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
  }
  return pointer;
}

bool try_free(void* pointer) {
  if (const c10::impl::PyInterpreter* const trace = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*trace)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
  }
  return tenure_adapters_torch_cuda_free(pointer);
}

void delete_block(void* pointer) {
  try_free(pointer);
}

c10::DataPtr own(void* pointer, DeviceIndex device) {
  return {pointer, pointer, &delete_block, c10::Device(c10::kCUDA, device)};
}

// It lets the allocator call the driver during a capture, which another thread may begin at any
// time.
SegmentAllocator segments_from(std::shared_ptr<CUDAAllocator> source, DeviceIndex device) {
  return [source = std::move(source), device](std::size_t size) -> std::shared_ptr<void> {
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    void* const segment = source->raw_alloc(size);
    if (segment == nullptr) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    return {segment, [source, device](void* pointer) {
              try {
                const c10::cuda::CUDAGuard guard(device);
                const c10::cuda::CUDAStreamCaptureModeGuard freeing(cudaStreamCaptureModeRelaxed);
                source->raw_delete(pointer);
              } catch (const std::exception& error) {
                TORCH_WARN("a MemPool's allocator could not free a segment: ", error.what());
              }
            }};
  };
}

struct Checkpoint final : AllocatorState {
  PoolId pool;
  std::vector<TorchBlockInfo> blocks;
};

class TenureAllocator final : public CUDAAllocator {
 public:
  static inline TenureAllocator* instance = nullptr;  // never destroyed

  explicit TenureAllocator(CUDAAllocator& native) : native_(native) {}

  std::string name() { return is_parsing_settings_ ? native_.name() : "tenure"; }
  bool initialized() { return device_count_ != 0; }

  // PyTorch reads its settings at their first use, and insists that `backend` names the allocator.
  static void parse_settings() {
    is_parsing_settings_ = true;
    const auto done = c10::make_scope_exit([] { is_parsing_settings_ = false; });
    CUDAAllocatorConfig::release_lock_on_cudamalloc();
    CUDAAllocatorConfig::garbage_collection_threshold();  // which is in another set
  }

  void init(int device_count) {
    parse_settings();
#if TENURE_TORCH_VERSION >= 210
    shim_.memory_fraction = CUDAAllocatorConfig::per_process_memory_fraction();
#endif
    tenure_adapters_torch_cuda_attach(&shim_);
    device_count_ = device_count;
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
    const Region base =
        with_torch_errors([&] { return open(locate(pointer).first).base_allocation(pointer); });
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
    for (DeviceIndex device = 0; device < device_count_; ++device) {
      call_if_open(device, &TorchCudaDevice::empty_cache, pool);
    }
  }

  double getMemoryFraction(DeviceIndex device) {
    TorchCudaDevice* const found = find(device);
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

  // Private pools.

  void createOrIncrefPool(DeviceIndex device, PoolId pool, std::shared_ptr<CUDAAllocator> source) {
    call(device, &TorchCudaDevice::retain_pool, pool,
         source ? segments_from(std::move(source), device) : nullptr);
  }

  void createOrIncrefPool(DeviceIndex device, PoolId pool, CUDAAllocator* source) {
    createOrIncrefPool(device, pool, {std::shared_ptr<void>(), source});
  }

  void releasePool(DeviceIndex device, PoolId pool) {
    call_if_open(device, &TorchCudaDevice::release_pool, pool);
  }

  int getPoolUseCount(DeviceIndex device, PoolId pool) {
    return call_if_open(device, &TorchCudaDevice::pool_use_count, pool);
  }

  void setUseOnOOM(DeviceIndex device, PoolId pool) {
    setUseOnOOM(device, pool, true);
  }
  void setUseOnOOM(DeviceIndex device, PoolId pool, bool lends) {
    call_if_open(device, &TorchCudaDevice::set_use_on_oom, pool, lends);
  }

  void setNoSplit(DeviceIndex device, PoolId pool) {
    call(device, &TorchCudaDevice::set_no_split, pool);
  }

  void beginAllocateToPool(DeviceIndex device, PoolId pool,
                           std::function<bool(cudaStream_t)> filter) {
    const auto accepts = [filter](void* stream) {
      return filter(static_cast<cudaStream_t>(stream));
    };
    call(device, &TorchCudaDevice::begin_scope, pool, accepts, current_stream(device).handle);
  }

  void endAllocateToPool(DeviceIndex device, PoolId pool) {
    call_if_open(device, &TorchCudaDevice::end_scope, pool);
  }

  bool checkPoolLiveAllocations(DeviceIndex device, PoolId pool,
                                const std::unordered_set<void*>& expected) {
    const std::vector<TorchBlockInfo> live = call(device, &TorchCudaDevice::pool_blocks, pool);
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(), [&](const TorchBlockInfo& block) {
             return expected.contains(block.pointer);
           });
  }

  std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, PoolId pool) {
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->blocks = call(device, &TorchCudaDevice::pool_blocks, pool);
    return checkpoint;
  }

  // Frees every block of the pool, and brings the checkpoint's back at their addresses.
  CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                         std::shared_ptr<AllocatorState> state) {
    const auto checkpoint = std::dynamic_pointer_cast<Checkpoint>(state);
    TORCH_CHECK(checkpoint != nullptr, "that is no checkpoint of Tenure's allocator");
    CheckpointDelta delta;
    for (const TorchBlockInfo& block :
         call(device, &TorchCudaDevice::pool_blocks, checkpoint->pool)) {
      delta.ptrs_freed.push_back(block.pointer);
      delete_block(block.pointer);
    }
    for (const TorchBlockInfo& block : checkpoint->blocks) {
      delta.dataptrs_allocd.push_back(allocate_at(device, block));
    }
    return delta;
  }

  // Statistics and history.

  DeviceStats getDeviceStats(DeviceIndex device) {
    return to_torch(call_if_open(checked(device), &TorchCudaDevice::stats));
  }

  void resetAccumulatedStats(DeviceIndex device) {
    call_if_open(checked(device), &TorchCudaDevice::reset_totals);
  }

  void resetPeakStats(DeviceIndex device) {
    call_if_open(checked(device), &TorchCudaDevice::reset_peaks);
  }

  SnapshotInfo snapshot(PoolId pool) {
    return snapshot(pool, true);
  }
  SnapshotInfo snapshot(PoolId pool, bool with_traces) {
    SnapshotInfo result{};
    if (native_.name() == "native") {
      result.config_metadata = native_.snapshot().config_metadata;
    }
    std::string policy;
    for (DeviceIndex device = 0; device < device_count_; ++device) {
      policy = policy.empty() ? call_if_open(device, &TorchCudaDevice::allocator_name) : policy;
      std::vector<TraceEntry> trace;
      const auto copy_history = [&] { trace = with_traces ? history_.trace(device) : trace; };
      for (const TorchSegmentInfo& segment :
           call_if_open(device, &TorchCudaDevice::snapshot, copy_history)) {
        if (pool == default_pool || pool == segment.pool) {
          result.segments.push_back(to_torch(segment, device));
        }
      }
      result.device_traces.push_back(std::move(trace));
    }
    std::string& settings = result.config_metadata.last_allocator_settings;
    settings += (settings.empty() ? "tenure:" : ",tenure:") + policy;  // for `tenure replay`
    if (with_traces) {
      result.external_annotations = history_.annotations();
    }
    return result;
  }

  bool isHistoryEnabled() {
    return history_.is_enabled();
  }

  void recordHistory(bool enabled, CreateContextFn gather, std::size_t max_entries,
                     RecordContext when, bool clear) {
    history_.configure(enabled, gather, max_entries, when, clear, 0);
  }

#if TENURE_TORCH_VERSION >= 211
  void recordHistory(bool enabled, CreateContextFn gather, std::size_t max_entries,
                     RecordContext when, bool clear, const std::vector<std::string>& skip_actions) {
    unsigned skipped = 0;
    for (const std::string& action : skip_actions) {
      skipped |= 1U << parseTraceEntryAction(action);
    }
    history_.configure(enabled, gather, max_entries, when, clear, skipped);
  }
#endif

  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& metadata) {
    if (history_.is_enabled()) {
      history_.annotate(current_device(), metadata);
    }
  }

  void pushCompileContext(std::string& context) {
    History::compile_contexts.push_back(context);
  }
  void popCompileContext() {
    if (!History::compile_contexts.empty()) {
      History::compile_contexts.pop_back();
    }
  }

  bool supportsUserMetadata() {
    return true;
  }
  void setUserMetadata(const std::string& metadata) {
    History::user_metadata = metadata;
  }
  std::string getUserMetadata() {
    return History::user_metadata;
  }

#if TENURE_TORCH_VERSION >= 214
  void annotateMemory(const void* pointer, const std::string& metadata) {
    const auto [device, block] = locate(pointer);
    TORCH_CHECK(block.pointer == pointer, "invalid device pointer: ", pointer);
    TraceEntry entry = history_.make_entry(
        {TorchEvent::alloc, device, reinterpret_cast<Address>(pointer), block.requested,
         block.stream, default_pool, history_.gather_context(false)});
    entry.action_ = TraceEntry::ANNOTATE;
    entry.user_metadata_ = metadata;
    history_.record(entry);
  }
#endif

  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* pointer) {
    const auto found = try_locate(pointer);
    return found ? to_torch(found->second.context) : nullptr;
  }

  // _nccl.py has the reason, and removes the variable if it is set in time.
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) {
    constexpr auto registers_all = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    TORCH_CHECK(c10::utils::check_env(registers_all) != true, "Tenure: ", registers_all,
                " does not go with memory whose pages change; register a MemPool instead");
    history_.add_tracker(std::move(tracker));
  }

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
  static TorchCudaDevice* find(DeviceIndex device) {
    return tenure_adapters_torch_cuda_device(device, false);
  }
  static TorchCudaDevice& open(DeviceIndex device) {
    return *tenure_adapters_torch_cuda_device(device, true);
  }

  template <typename Result, typename... Parameters, typename... Arguments>
  Result call(DeviceIndex device, Result (TorchCudaDevice::*method)(Parameters...),
              Arguments&&... arguments) {
    return with_torch_errors(
        [&] { return (open(checked(device)).*method)(std::forward<Arguments>(arguments)...); });
  }

  template <typename Result, typename... Parameters, typename... Arguments>
  Result call_if_open(DeviceIndex device, Result (TorchCudaDevice::*method)(Parameters...),
                      Arguments&&... arguments) {
    return find(device) != nullptr ? call(device, method, std::forward<Arguments>(arguments)...)
                                   : Result();
  }

  DeviceIndex checked(DeviceIndex device) const {
    TORCH_CHECK(device >= 0 && device < device_count_, "Invalid device argument ", int{device},
                ": did you call init?");
    return device;
  }

  std::optional<std::pair<DeviceIndex, TorchBlockInfo>> try_locate(const void* pointer) {
    for (DeviceIndex device = 0; device < device_count_; ++device) {
      if (auto block = call_if_open(device, &TorchCudaDevice::find_block, pointer)) {
        return {{device, std::move(*block)}};
      }
    }
    return std::nullopt;
  }

  std::pair<DeviceIndex, TorchBlockInfo> locate(const void* pointer) {
    const auto found = try_locate(pointer);
    TORCH_CHECK(found.has_value(), "invalid device pointer: ", pointer);
    return *found;
  }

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

  c10::DataPtr allocate_at(DeviceIndex device, const TorchBlockInfo& block) {
    return own(trace_allocation(call(device, &TorchCudaDevice::allocate_at, block.pointer,
                                     block.requested, block.stream)),
               device);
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

  CUDAAllocator& native_;  // it serves only other programs' IPC handles, and uncached tensors
  std::once_flag native_started_;
  std::atomic<bool> is_enabled_ = true;
  std::atomic<int> device_count_ = 0;
  History history_;
  std::mutex observers_mutex_;
  std::vector<OutOfMemoryObserver> observers_;

  TorchCudaShim shim_{
      .newest_scope_wins = TENURE_TORCH_VERSION >= 211,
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
