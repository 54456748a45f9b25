// Tenure's own declarations against the toolkit's.
#include "storage/cuda/api.hpp"

#include <gtest/gtest.h>

#ifdef TENURE_HAS_CUDA_H
#include <cuda.h>
#include <cudaTypedefs.h>

#include <type_traits>

namespace tenure::cuda {
namespace {

// Ours, for each type of theirs. Enumerations are passed as `int`.
template <typename T>
struct Ours : std::conditional<std::is_enum_v<T>, int, T> {};
template <typename T>
struct Ours<T*> : std::add_pointer<typename Ours<T>::type> {};
template <typename T>
struct Ours<const T> : std::add_const<typename Ours<T>::type> {};
template <typename R, typename... Parameters>
struct Ours<R(Parameters...)> : std::type_identity<Result(typename Ours<Parameters>::type...)> {};
template <>
struct Ours<CUctx_st> : std::type_identity<DriverContext> {};
template <>
struct Ours<CUstream_st> : std::type_identity<DriverStream> {};
template <>
struct Ours<CUevent_st> : std::type_identity<DriverEvent> {};
template <>
struct Ours<CUmemAllocationProp> : std::type_identity<AllocationProperties> {};
template <>
struct Ours<CUmemAccessDesc> : std::type_identity<Access> {};
template <>
struct Ours<CUmemLocation> : std::type_identity<MemoryLocation> {};
template <>
struct Ours<CUipcMemHandle> : std::type_identity<IpcMemoryHandle> {};

#if CUDA_VERSION >= 13000
template <>
struct Ours<CUmemcpyAttributes> : std::type_identity<CopyAttributes> {};

TEST(CudaDeclarations, HaveBothOfTheToolkitsBatchedCopies) {
#undef cuMemcpyBatchAsync  // cuda.h turns it into the later one
  const Api api;
  EXPECT_TRUE((std::is_same_v<Ours<PFN_cuMemcpyBatchAsync_v12080>::type,
                              decltype(api.cuMemcpyBatchAsync.address)>));
  EXPECT_TRUE((std::is_same_v<Ours<PFN_cuMemcpyBatchAsync_v13000>::type,
                              decltype(api.cuMemcpyBatchAsync_v2.address)>));
  EXPECT_EQ(sizeof(CopyAttributes), sizeof(CUmemcpyAttributes));
  EXPECT_EQ(offsetof(CopyAttributes, flags), offsetof(CUmemcpyAttributes, flags));
  EXPECT_EQ(CopyAttributes().source_order, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
}
#endif

#define TENURE_TEXT(name) #name

// A name that cuda.h would turn into a later version comes out of TENURE_TEXT changed.
#define TENURE_COMPARE(function, parameters)                                                       \
  EXPECT_TRUE((std::is_same_v<Ours<decltype(::function)>::type, Result parameters>)) << #function; \
  EXPECT_STREQ(TENURE_TEXT(function), #function);

TEST(CudaDeclarations, HaveTheToolkitsSignatures){
    TENURE_CUDA_FUNCTIONS(TENURE_COMPARE) TENURE_CUDA_OPTIONAL_FUNCTIONS(TENURE_COMPARE)}

TEST(CudaDeclarations, HaveTheToolkitsValuesAndLayouts) {
  const std::vector<std::pair<long, long>> pairs {
    {success, CUDA_SUCCESS}, {error_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY},
        {error_deinitialized, CUDA_ERROR_DEINITIALIZED},
        {error_stub_library, CUDA_ERROR_STUB_LIBRARY},
        {error_context_is_destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED},
        {error_system_driver_mismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH},
        {sticky_errors[0], CUDA_ERROR_ILLEGAL_ADDRESS},
        {sticky_errors[1], CUDA_ERROR_LAUNCH_TIMEOUT}, {sticky_errors[2], CUDA_ERROR_ASSERT},
        {sticky_errors[3], CUDA_ERROR_HARDWARE_STACK_ERROR},
        {sticky_errors[4], CUDA_ERROR_ILLEGAL_INSTRUCTION},
        {sticky_errors[5], CUDA_ERROR_MISALIGNED_ADDRESS},
        {sticky_errors[6], CUDA_ERROR_INVALID_ADDRESS_SPACE},
        {sticky_errors[7], CUDA_ERROR_INVALID_PC}, {sticky_errors[8], CUDA_ERROR_LAUNCH_FAILED},
#if CUDA_VERSION >= 13000
        {sticky_errors[9], CUDA_ERROR_TENSOR_MEMORY_LEAK},
#endif
        {error_not_ready, CUDA_ERROR_NOT_READY},
        {error_peer_access_already_enabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED},
        {error_not_supported, CUDA_ERROR_NOT_SUPPORTED},
        {error_capture_implicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT},
        {attribute_unified_addressing, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
        {attribute_managed_memory, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY},
        {attribute_host_pointer_for_registered,
         CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM},
        {attribute_host_register, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED},
        {attribute_virtual_memory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED},
        {stream_non_blocking, CU_STREAM_NON_BLOCKING},
        {stream_legacy, reinterpret_cast<long>(CU_STREAM_LEGACY)},
        {stream_per_thread, reinterpret_cast<long>(CU_STREAM_PER_THREAD)},
        {capture_status_none, CU_STREAM_CAPTURE_STATUS_NONE},
        {capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
        {event_blocking_sync, CU_EVENT_BLOCKING_SYNC},
        {event_disable_timing, CU_EVENT_DISABLE_TIMING}, {attach_global, CU_MEM_ATTACH_GLOBAL},
        {host_portable, CU_MEMHOSTREGISTER_PORTABLE}, {host_portable, CU_MEMHOSTALLOC_PORTABLE},
        {host_device_map, CU_MEMHOSTREGISTER_DEVICEMAP},
        {host_device_map, CU_MEMHOSTALLOC_DEVICEMAP},
        {granularity_minimum, CU_MEM_ALLOC_GRANULARITY_MINIMUM},
        {MemoryLocation().type, CU_MEM_LOCATION_TYPE_DEVICE},
        {AllocationProperties().type, CU_MEM_ALLOCATION_TYPE_PINNED},
        {Access().flags, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
        {sizeof(AllocationProperties), sizeof(CUmemAllocationProp)},
        {offsetof(AllocationProperties, location), offsetof(CUmemAllocationProp, location)},
        {offsetof(AllocationProperties, rdma_capable),
         offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)},
        {error_invalid_value, CUDA_ERROR_INVALID_VALUE},
        {error_not_permitted, CUDA_ERROR_NOT_PERMITTED},
        {attribute_descriptor_handles,
         CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED},
        {handle_type_descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR},
#if CUDA_VERSION >= 12030
        {attribute_fabric_handles, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED},
        {handle_type_fabric, CU_MEM_HANDLE_TYPE_FABRIC},
#endif
        {error_not_initialized, CUDA_ERROR_NOT_INITIALIZED},
        {attribute_concurrent_managed_access, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS},
        {attribute_rdma_with_virtual_memory,
         CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED},
        {offsetof(MemoryLocation, id), offsetof(CUmemLocation, id)},
        {sizeof(Access), sizeof(CUmemAccessDesc)},
        {sizeof(IpcMemoryHandle), sizeof(CUipcMemHandle)}, {error_not_found, CUDA_ERROR_NOT_FOUND},
        {pointer_memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
        {pointer_buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID},
        {pointer_is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED},
        {pointer_is_legacy_ipc_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE},
        {pointer_allowed_handle_types, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES},
        {pointer_memory_block_id, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID},
        {memory_type_device, CU_MEMORYTYPE_DEVICE},
        {offsetof(Access, flags), offsetof(CUmemAccessDesc, flags)},
  };
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    EXPECT_EQ(pairs[i].first, pairs[i].second) << "row " << i;
  }
}

}  // namespace
}  // namespace tenure::cuda
#else
TEST(CudaDeclarations, MatchTheToolkit) {
  GTEST_SKIP() << "there is no cuda.h here; set CUDA_HOME to a toolkit";
}
#endif
