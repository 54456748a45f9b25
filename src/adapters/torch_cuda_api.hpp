// What shims/torch_cuda.cpp and libtenure need from each other. api.hpp has the rules for these
// entry points, and they cover the layout of these types too.
//
// The shim only translates to and from PyTorch's types. Unlike the other entry points, these throw
// `Error` and `OutOfMemory`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "adapters/api.hpp"
#include "tenure/error.hpp"
#include "tenure/place.hpp"

namespace tenure::adapters {

using PoolId = std::pair<unsigned long long, unsigned long long>;  // c10::MempoolId_t
inline constexpr PoolId default_pool{0, 0};

using StreamFilter = std::function<bool(void* stream)>;

// A private pool's own allocator. The last copy of the result frees it. Null if there is no room.
using SegmentAllocator = std::function<std::shared_ptr<void>(std::size_t size)>;

using TorchContext = std::shared_ptr<void>;  // a c10::GatheredContext: a call stack

struct TorchStream {
  void* handle = nullptr;
  bool is_permanent = true;  // the default one, or from PyTorch's own pool
};

struct TorchBlockInfo {
  void* pointer = nullptr;
  std::size_t size = 0;
  std::size_t requested = 0;
  void* stream = nullptr;
  TorchContext context;
};

struct TorchSegmentInfo {
  Address address = 0;
  std::size_t size = 0;
  void* stream = nullptr;
  PoolId pool;
  bool is_large = true;
  bool is_expandable = true;             // or else it is from a private pool's own allocator
  std::int32_t serial = 0;               // which orders those
  std::vector<TorchBlockInfo> blocks{};  // the live ones, in order
};

// The actions have the values of c10's TraceEntry::Action.
struct TorchEvent {
  enum Action {
    alloc,
    free_requested,
    free_completed,
    segment_alloc,
    segment_free,
    segment_map,
    segment_unmap,
    snapshot,
    oom,
  };

  Action action = alloc;
  int device = 0;
  Address address = 0;  // for `oom`, the device's free bytes
  std::size_t size = 0;
  void* stream = nullptr;
  PoolId pool;
  TorchContext context;
};

// The fields of c10's DeviceStats that can differ from 0.
struct TorchStats {
  struct Stat {
    std::int64_t current = 0;
    std::int64_t peak = 0;
    std::int64_t allocated = 0;
    std::int64_t freed = 0;
  };
  using StatArray = std::array<Stat, 3>;  // all, small and large

  StatArray allocation{};
  StatArray allocated_bytes{};
  StatArray requested_bytes{};
  StatArray reserved_bytes{};
  StatArray segment{};
  StatArray inactive_split{};
  StatArray inactive_split_bytes{};
  std::map<PoolId, StatArray> reserved_bytes_by_private_pools;
  std::int64_t num_alloc_retries = 0;
  std::int64_t num_ooms = 0;
  std::int64_t num_sync_all_streams = 0;
  std::int64_t num_device_alloc = 0;
  std::int64_t num_device_free = 0;
};

struct TorchCudaShim {
  double memory_fraction = 1;     // of each device, until the program sets another
  bool newest_scope_wins = true;  // or else the oldest, where several accept a stream

  TorchStream (*current_stream)(int device) = nullptr;

  // Runs PyTorch's callbacks for a lack of memory. True if they freed any.
  bool (*free_memory)() = nullptr;

  // A null pointer reports a request that ran out of memory, and a negative size reports a free.
  bool (*is_profiling)() = nullptr;
  void (*report_to_profiler)(int device, void* pointer, std::int64_t size, std::size_t allocated,
                             std::size_t reserved) = nullptr;

  // These are called only while tracing. The first may take the GIL, so it runs under no lock. The
  // second gets each device's events in order, and may ask for statistics.
  TorchContext (*gather_context)(bool for_free) = nullptr;
  void (*record)(const TorchEvent& event) = nullptr;
};

// One GPU as PyTorch sees it. Thread-safe.
class TorchCudaDevice {
 public:
  // The bytes must be free, and in a private pool's segment of this stream.
  virtual void* allocate_at(void* pointer, std::size_t size, void* stream) = 0;

  // The live block that holds this address, and the mapping or allocation that holds that block.
  virtual std::optional<TorchBlockInfo> find_block(const void* pointer) = 0;
  virtual Region base_allocation(const void* pointer) = 0;

  // The largest block that could be had without running out of memory, or evicting any.
  virtual std::size_t largest_free_block() = 0;

  virtual double memory_fraction() = 0;
  virtual void set_memory_fraction(double fraction) = 0;
  virtual void empty_cache(PoolId pool) = 0;

  // See `PrivatePools`. The stream is the current one.
  virtual void retain_pool(PoolId pool, SegmentAllocator allocator) = 0;
  virtual void release_pool(PoolId pool) = 0;
  virtual int pool_use_count(PoolId pool) = 0;
  virtual void set_use_on_oom(PoolId pool, bool lends) = 0;
  virtual void set_no_split(PoolId pool) = 0;
  virtual void begin_scope(PoolId pool, StreamFilter filter, void* stream) = 0;
  virtual void end_scope(PoolId pool) = 0;
  virtual std::vector<TorchBlockInfo> pool_blocks(PoolId pool) = 0;

  virtual std::string allocator_name() = 0;
  virtual TorchStats stats() = 0;
  virtual void reset_peaks() = 0;
  virtual void reset_totals() = 0;

  // No event of this device is recorded between `copy_history` and the state that is returned.
  virtual std::vector<TorchSegmentInfo> snapshot(const std::function<void()>& copy_history) = 0;

  // See ipc/shared_blocks.hpp. The result is the handle, and the block's offset.
  virtual std::pair<std::string, std::ptrdiff_t> share(const void* pointer) = 0;

 protected:
  ~TorchCudaDevice() = default;
};

}  // namespace tenure::adapters

// Call it as PyTorch starts CUDA with the shim's allocator. The shim lasts as long as the process.
TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_attach(
    const tenure::adapters::TorchCudaShim* shim);

// Without `open`, null for a device that PyTorch has not used, which is then left without a
// context.
TENURE_ADAPTERS_API tenure::adapters::TorchCudaDevice* tenure_adapters_torch_cuda_device(int device,
                                                                                         bool open);

// `size` is not 0. The other two return false, or do nothing, unless the pointer is a live block.
TENURE_ADAPTERS_API void* tenure_adapters_torch_cuda_allocate(int device, std::size_t size,
                                                              tenure::adapters::TorchStream stream);
TENURE_ADAPTERS_API bool tenure_adapters_torch_cuda_free(void* pointer) noexcept;
TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_record_stream(void* pointer, void* stream);

// Whether the shim wants events.
TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_trace(bool on);

// See ipc/shared_blocks.hpp and ipc/peers.hpp. The first returns false for another's handle.
TENURE_ADAPTERS_API bool tenure_adapters_torch_cuda_open_shared(const std::string& handle,
                                                                int device,
                                                                std::shared_ptr<void>& base);
TENURE_ADAPTERS_API void tenure_adapters_torch_cuda_enable_peer(int device, int device_to_access);
