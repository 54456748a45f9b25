// Fails to compile if the stand-in's declarations differ from the toolkit's. Empty without one.
#ifdef STAND_IN_HAS_CUDA_H

#include <cuda.h>

#include <type_traits>

#include "cuda_functions.hpp"
#include "cuda_types.hpp"

#define SAME_VALUE(name, value) static_assert(::name == (value));
STAND_IN_RESULTS(SAME_VALUE)
STAND_IN_CONSTANTS(SAME_VALUE)

static_assert(stand_in::host_register_read_only == CU_MEMHOSTREGISTER_READ_ONLY);
static_assert(stand_in::host_alloc_flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                                             CU_MEMHOSTALLOC_WRITECOMBINED));
static_assert(stand_in::host_register_flags ==
              (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
               CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY));

#define SAME_SIGNATURE(name, parameters) \
  static_assert(std::is_same_v<decltype(name), CUresult parameters>);
STAND_IN_FUNCTIONS(SAME_SIGNATURE)

#define SAME_SIZE(type) static_assert(sizeof(::type) == sizeof(stand_in::type))
SAME_SIZE(CUresult);
SAME_SIZE(CUdevice);
SAME_SIZE(CUdevice_attribute);
SAME_SIZE(CUpointer_attribute);
SAME_SIZE(CUmemAllocationGranularity_flags);
SAME_SIZE(CUstreamCaptureMode);
SAME_SIZE(CUstreamCaptureStatus);
SAME_SIZE(CUdriverProcAddressQueryResult);
SAME_SIZE(CUdeviceptr);
SAME_SIZE(CUmemGenericAllocationHandle);
SAME_SIZE(CUmemAllocationHandleType);
SAME_SIZE(CUipcMemHandle);
SAME_SIZE(CUipcEventHandle);
SAME_SIZE(CUuuid);
SAME_SIZE(CUmemLocation);
SAME_SIZE(CUmemAllocationProp);
SAME_SIZE(CUmemAccessDesc);
SAME_SIZE(CUmemcpyAttributes);

#define SAME_OFFSET(type, field) \
  static_assert(offsetof(::type, field) == offsetof(stand_in::type, field))
SAME_OFFSET(CUmemLocation, id);
SAME_OFFSET(CUmemAllocationProp, requestedHandleTypes);
SAME_OFFSET(CUmemAllocationProp, location);
SAME_OFFSET(CUmemAllocationProp, allocFlags);
SAME_OFFSET(CUmemAccessDesc, flags);

#endif
