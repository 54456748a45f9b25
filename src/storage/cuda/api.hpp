// The part of the CUDA driver's interface that Tenure uses, declared here so that building needs no
// toolkit. The functions go by their exported names, which cuda.h hides behind macros.
// tests/storage/cuda/api_test.cpp compares all of it with cuda.h where that exists.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tenure::cuda {

using Result = int;
using Pointer = unsigned long long;
using Handle = unsigned long long;
using Context = struct DriverContext*;
using RawStream = struct DriverStream*;
using RawEvent = struct DriverEvent*;

inline constexpr Result success = 0;
inline constexpr Result error_invalid_value = 1;
inline constexpr Result error_out_of_memory = 2;
inline constexpr Result error_not_initialized = 3;
inline constexpr Result error_deinitialized = 4;
inline constexpr Result error_stub_library = 34;
inline constexpr Result error_not_found = 500;
inline constexpr Result error_not_ready = 600;
inline constexpr Result error_peer_access_already_enabled = 704;
inline constexpr Result error_context_is_destroyed = 709;
inline constexpr Result error_not_permitted = 800;
inline constexpr Result error_not_supported = 801;
inline constexpr Result error_system_driver_mismatch = 803;
inline constexpr Result error_capture_implicit = 906;

// A kernel's fault, which any later call in its context may return.
inline constexpr std::array<Result, 10> sticky_errors{700, 702, 710, 714, 715,
                                                      716, 717, 718, 719, 721};

inline constexpr int attribute_unified_addressing = 41;
inline constexpr int attribute_managed_memory = 83;
inline constexpr int attribute_concurrent_managed_access = 89;
inline constexpr int attribute_host_pointer_for_registered = 91;
inline constexpr int attribute_host_register = 99;
inline constexpr int attribute_virtual_memory = 102;
inline constexpr int attribute_descriptor_handles = 103;
inline constexpr int attribute_rdma_with_virtual_memory = 110;
inline constexpr int attribute_fabric_handles = 128;  // since CUDA 12.3

inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int pointer_is_managed = 8;
inline constexpr int pointer_is_legacy_ipc_capable = 10;
inline constexpr int pointer_allowed_handle_types = 14;
inline constexpr int pointer_memory_block_id = 20;
inline constexpr unsigned memory_type_device = 2;

inline constexpr int handle_type_descriptor = 1;
inline constexpr int handle_type_fabric = 8;

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr std::uint64_t stream_legacy = 1;
inline constexpr std::uint64_t stream_per_thread = 2;
inline constexpr int capture_status_none = 0;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr unsigned event_blocking_sync = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned attach_global = 1;

// The same for registering and for allocating.
inline constexpr unsigned host_portable = 1;
inline constexpr unsigned host_device_map = 2;

inline constexpr int granularity_minimum = 0;

struct MemoryLocation {
  int type = 1;  // a device
  int id = 0;
};

struct AllocationProperties {
  int type = 1;  // pinned
  int handle_types = 0;
  MemoryLocation location;
  void* win32_metadata = nullptr;
  unsigned char compression = 0;
  unsigned char rdma_capable = 0;
  std::array<unsigned char, 6> reserved{};
};

struct Access {
  MemoryLocation location;
  int flags = 3;  // read and write
};

struct CopyAttributes {
  int source_order = 1;  // the stream's
  MemoryLocation source_hint{0, 0};
  MemoryLocation target_hint{0, 0};
  unsigned flags = 0;
};

struct IpcMemoryHandle {
  std::array<char, 64> bytes{};
};

// clang-format off
#define TENURE_CUDA_FUNCTIONS(X)                                                                  \
  X(cuInit, (unsigned))                                                                           \
  X(cuGetErrorName, (Result, const char**))                                                       \
  X(cuGetErrorString, (Result, const char**))                                                     \
  X(cuDeviceGetCount, (int*))                                                                     \
  X(cuDeviceGet, (int*, int))                                                                     \
  X(cuDeviceGetName, (char*, int, int))                                                           \
  X(cuDeviceGetAttribute, (int*, int, int))                                                       \
  X(cuDeviceGetPCIBusId, (char*, int, int))                                                       \
  X(cuDeviceTotalMem_v2, (std::size_t*, int))                                                     \
  X(cuDeviceCanAccessPeer, (int*, int, int))                                                      \
  X(cuDevicePrimaryCtxGetState, (int, unsigned*, int*))                                           \
  X(cuDevicePrimaryCtxRetain, (Context*, int))                                                    \
  X(cuCtxPushCurrent_v2, (Context))                                                               \
  X(cuCtxPopCurrent_v2, (Context*))                                                               \
  X(cuCtxSynchronize, ())                                                                         \
  X(cuCtxEnablePeerAccess, (Context, unsigned))                                                   \
  X(cuThreadExchangeStreamCaptureMode, (int*))                                                    \
  X(cuMemGetInfo_v2, (std::size_t*, std::size_t*))                                                \
  X(cuMemAlloc_v2, (Pointer*, std::size_t))                                                       \
  X(cuMemAllocManaged, (Pointer*, std::size_t, unsigned))                                         \
  X(cuMemFree_v2, (Pointer))                                                                      \
  X(cuMemHostAlloc, (void**, std::size_t, unsigned))                                              \
  X(cuMemFreeHost, (void*))                                                                       \
  X(cuMemHostRegister_v2, (void*, std::size_t, unsigned))                                         \
  X(cuMemHostUnregister, (void*))                                                                 \
  X(cuMemGetAllocationGranularity, (std::size_t*, const AllocationProperties*, int))              \
  X(cuMemAddressReserve, (Pointer*, std::size_t, std::size_t, Pointer, unsigned long long))       \
  X(cuMemAddressFree, (Pointer, std::size_t))                                                     \
  X(cuMemCreate, (Handle*, std::size_t, const AllocationProperties*, unsigned long long))         \
  X(cuMemRelease, (Handle))                                                                       \
  X(cuMemMap, (Pointer, std::size_t, std::size_t, Handle, unsigned long long))                    \
  X(cuMemUnmap, (Pointer, std::size_t))                                                           \
  X(cuMemSetAccess, (Pointer, std::size_t, const Access*, std::size_t))                           \
  X(cuMemcpyAsync, (Pointer, Pointer, std::size_t, RawStream))                                    \
  X(cuMemcpyPeerAsync, (Pointer, Context, Pointer, Context, std::size_t, RawStream))              \
  X(cuMemsetD8Async, (Pointer, unsigned char, std::size_t, RawStream))                            \
  X(cuStreamCreate, (RawStream*, unsigned))                                                       \
  X(cuStreamDestroy_v2, (RawStream))                                                              \
  X(cuStreamIsCapturing, (RawStream, int*))                                                       \
  X(cuStreamGetId, (RawStream, unsigned long long*))                                              \
  X(cuStreamGetCtx, (RawStream, Context*))                                                        \
  X(cuStreamQuery, (RawStream))                                                                   \
  X(cuStreamSynchronize, (RawStream))                                                             \
  X(cuStreamWaitEvent, (RawStream, RawEvent, unsigned))                                           \
  X(cuEventCreate, (RawEvent*, unsigned))                                                         \
  X(cuEventRecord, (RawEvent, RawStream))                                                         \
  X(cuEventQuery, (RawEvent))                                                                     \
  X(cuEventSynchronize, (RawEvent))                                                               \
  X(cuEventDestroy_v2, (RawEvent))

// Only sharing memory needs these. Where the driver lacks one, it returns `error_not_supported`.
#define TENURE_CUDA_OPTIONAL_FUNCTIONS(X)                                                         \
  X(cuPointerGetAttribute, (void*, int, Pointer))                                                 \
  X(cuMemGetAddressRange_v2, (Pointer*, std::size_t*, Pointer))                                   \
  X(cuMemGetAccess, (unsigned long long*, const MemoryLocation*, Pointer))                        \
  X(cuMemRetainAllocationHandle, (Handle*, void*))                                                \
  X(cuMemExportToShareableHandle, (void*, Handle, int, unsigned long long))                       \
  X(cuMemImportFromShareableHandle, (Handle*, void*, int))                                        \
  X(cuIpcGetMemHandle, (IpcMemoryHandle*, Pointer))

// Likewise optional: the batched copy of CUDA 12.8, and that of CUDA 13.
#define TENURE_CUDA_BATCH_FUNCTIONS(X)                                                            \
  X(cuMemcpyBatchAsync, (Pointer*, Pointer*, std::size_t*, std::size_t, CopyAttributes*,          \
                         std::size_t*, std::size_t, std::size_t*, RawStream))                     \
  X(cuMemcpyBatchAsync_v2, (Pointer*, Pointer*, std::size_t*, std::size_t, CopyAttributes*,       \
                            std::size_t*, std::size_t, RawStream))
// clang-format on

template <typename Signature>
struct Function {
  const char* name = nullptr;
  Signature* address = nullptr;
};

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a name and a parameter list
#define TENURE_CUDA_MEMBER(name, parameters) Function<Result parameters> name{#name};
  TENURE_CUDA_FUNCTIONS(TENURE_CUDA_MEMBER)
  TENURE_CUDA_OPTIONAL_FUNCTIONS(TENURE_CUDA_MEMBER)
  TENURE_CUDA_BATCH_FUNCTIONS(TENURE_CUDA_MEMBER)
#undef TENURE_CUDA_MEMBER
};

}  // namespace tenure::cuda
