// The driver's types and constants, so that building needs no toolkit. Enumerations are ints.
// The constants are lists so that cuda_h_check.cpp can compare each with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

#define STAND_IN_RESULTS(X)                         \
  X(CUDA_SUCCESS, 0)                                \
  X(CUDA_ERROR_INVALID_VALUE, 1)                    \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                    \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)                  \
  X(CUDA_ERROR_DEINITIALIZED, 4)                    \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                    \
  X(CUDA_ERROR_NO_DEVICE, 100)                      \
  X(CUDA_ERROR_INVALID_DEVICE, 101)                 \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)                \
  X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)              \
  X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)        \
  X(CUDA_ERROR_OPERATING_SYSTEM, 304)               \
  X(CUDA_ERROR_INVALID_HANDLE, 400)                 \
  X(CUDA_ERROR_ILLEGAL_STATE, 401)                  \
  X(CUDA_ERROR_NOT_FOUND, 500)                      \
  X(CUDA_ERROR_NOT_READY, 600)                      \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                \
  X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                 \
  X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)    \
  X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)           \
  X(CUDA_ERROR_TOO_MANY_PEERS, 711)                 \
  X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
  X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)     \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)                  \
  X(CUDA_ERROR_NOT_PERMITTED, 800)                  \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)                  \
  X(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)         \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)     \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)     \
  X(CUDA_ERROR_STREAM_CAPTURE_MERGE, 902)           \
  X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903)       \
  X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904)        \
  X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905)       \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)        \
  X(CUDA_ERROR_CAPTURED_EVENT, 907)                 \
  X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)    \
  X(CUDA_ERROR_UNKNOWN, 999)

#define STAND_IN_CONSTANTS(X)                                             \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                         \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)                   \
  X(CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                                    \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                         \
  X(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 19)                          \
  X(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33)                                   \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)               \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                     \
  X(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 41)                           \
  X(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 83)                               \
  X(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89)                    \
  X(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91)      \
  X(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 99)                      \
  X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)         \
  X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
  X(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 113)           \
  X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 128)                \
  X(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 134)                                \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                  \
  X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                    \
  X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                               \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                   \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                               \
  X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                  \
  X(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, 14)                        \
  X(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, 20)                             \
  X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                          \
  X(CU_MEM_HANDLE_TYPE_FABRIC, 8)                                         \
  X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                \
  X(CU_MEMORYTYPE_HOST, 1)                                                \
  X(CU_MEMORYTYPE_DEVICE, 2)                                              \
  X(CU_MEM_ATTACH_GLOBAL, 1)                                              \
  X(CU_MEM_ATTACH_HOST, 2)                                                \
  X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                     \
  X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                       \
  X(CU_MEM_ACCESS_FLAGS_PROT_NONE, 0)                                     \
  X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)                                     \
  X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                \
  X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                  \
  X(CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, 1)                              \
  X(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, 2)                     \
  X(CU_GET_PROC_ADDRESS_SUCCESS, 0)                                       \
  X(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, 1)                              \
  X(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 1)                                 \
  X(CU_STREAM_NON_BLOCKING, 1)                                            \
  X(CU_EVENT_DISABLE_TIMING, 2)                                           \
  X(CU_EVENT_INTERPROCESS, 4)                                             \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                     \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                   \
  X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)                              \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                     \
  X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                               \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

namespace stand_in {

#define STAND_IN_DEFINE(name, value) inline constexpr int name = (value);
STAND_IN_RESULTS(STAND_IN_DEFINE)
STAND_IN_CONSTANTS(STAND_IN_DEFINE)
#undef STAND_IN_DEFINE

// These are macros in cuda.h, so they need other names.
inline constexpr uintptr_t legacy_handle = 1;
inline constexpr uintptr_t per_thread_handle = 2;
inline constexpr unsigned host_alloc_flags = 7;
inline constexpr unsigned host_register_flags = 15;
inline constexpr unsigned host_register_read_only = 8;

using CUresult = int;
using CUdevice = int;
using CUdevice_attribute = int;
using CUpointer_attribute = int;
using CUmemAllocationGranularity_flags = int;
using CUmemAllocationHandleType = int;
using CUstreamCaptureMode = int;
using CUstreamCaptureStatus = int;
using CUdriverProcAddressQueryResult = int;
using cuuint64_t = uint64_t;
using CUdeviceptr = unsigned long long;
using CUmemGenericAllocationHandle = unsigned long long;
using CUcontext = struct OpaqueContext*;
using CUstream = struct OpaqueStream*;
using CUevent = struct OpaqueEvent*;
using CUgraph = struct OpaqueGraph*;
using CUgraphExec = struct OpaqueGraphExec*;
using CUgraphNode = struct OpaqueGraphNode*;
using CUgraphEdgeData = struct OpaqueGraphEdgeData;
using CUfunction = struct OpaqueFunction*;
using CUhostFn = void (*)(void*);

struct CUipcMemHandle {
  char reserved[64];
};

struct CUipcEventHandle {
  char reserved[64];
};

struct CUuuid {
  char bytes[16];
};

struct CUmemLocation {
  int type;
  int id;
};

struct CUmemAllocationProp {
  int type;
  int requestedHandleTypes;
  CUmemLocation location;
  void* win32HandleMetaData;
  unsigned char allocFlags[8];
};

struct CUmemcpyAttributes {
  int srcAccessOrder;
  CUmemLocation srcLocHint;
  CUmemLocation dstLocHint;
  unsigned flags;
};

struct CUmemAccessDesc {
  CUmemLocation location;
  int flags;
};

}  // namespace stand_in
