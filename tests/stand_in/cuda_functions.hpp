// Every exported driver function, as X(name, parameter types). Each returns a CUresult.
// It is a list so that it can be read both with the stand-in's types and with those of cuda.h.
#pragma once

#define STAND_IN_FUNCTIONS(X)                                                                      \
  X(cuInit, (unsigned))                                                                            \
  X(cuDriverGetVersion, (int*))                                                                    \
  X(cuGetProcAddress_v2, (const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*))  \
  X(cuGetErrorName, (CUresult, const char**))                                                      \
  X(cuGetErrorString, (CUresult, const char**))                                                    \
  X(cuDeviceGetCount, (int*))                                                                      \
  X(cuDeviceGet, (CUdevice*, int))                                                                 \
  X(cuDeviceGetName, (char*, int, CUdevice))                                                       \
  X(cuDeviceGetUuid_v2, (CUuuid*, CUdevice))                                                       \
  X(cuDeviceGetAttribute, (int*, CUdevice_attribute, CUdevice))                                    \
  X(cuDeviceGetPCIBusId, (char*, int, CUdevice))                                                   \
  X(cuDeviceTotalMem_v2, (size_t*, CUdevice))                                                      \
  X(cuDeviceCanAccessPeer, (int*, CUdevice, CUdevice))                                             \
  X(cuDevicePrimaryCtxGetState, (CUdevice, unsigned*, int*))                                       \
  X(cuDevicePrimaryCtxRetain, (CUcontext*, CUdevice))                                              \
  X(cuDevicePrimaryCtxRelease_v2, (CUdevice))                                                      \
  X(cuDevicePrimaryCtxReset_v2, (CUdevice))                                                        \
  X(cuCtxPushCurrent_v2, (CUcontext))                                                              \
  X(cuCtxPopCurrent_v2, (CUcontext*))                                                              \
  X(cuCtxGetCurrent, (CUcontext*))                                                                 \
  X(cuCtxSetCurrent, (CUcontext))                                                                  \
  X(cuCtxGetDevice, (CUdevice*))                                                                   \
  X(cuCtxSynchronize, ())                                                                          \
  X(cuCtxGetStreamPriorityRange, (int*, int*))                                                     \
  X(cuCtxEnablePeerAccess, (CUcontext, unsigned))                                                  \
  X(cuMemGetInfo_v2, (size_t*, size_t*))                                                           \
  X(cuMemAlloc_v2, (CUdeviceptr*, size_t))                                                         \
  X(cuMemFree_v2, (CUdeviceptr))                                                                   \
  X(cuMemAllocManaged, (CUdeviceptr*, size_t, unsigned))                                           \
  X(cuMemHostAlloc, (void**, size_t, unsigned))                                                    \
  X(cuMemFreeHost, (void*))                                                                        \
  X(cuMemHostRegister_v2, (void*, size_t, unsigned))                                               \
  X(cuMemHostUnregister, (void*))                                                                  \
  X(cuPointerGetAttribute, (void*, CUpointer_attribute, CUdeviceptr))                              \
  X(cuMemGetAllocationGranularity,                                                                 \
    (size_t*, const CUmemAllocationProp*, CUmemAllocationGranularity_flags))                       \
  X(cuMemAddressReserve, (CUdeviceptr*, size_t, size_t, CUdeviceptr, unsigned long long))          \
  X(cuMemAddressFree, (CUdeviceptr, size_t))                                                       \
  X(cuMemCreate,                                                                                   \
    (CUmemGenericAllocationHandle*, size_t, const CUmemAllocationProp*, unsigned long long))       \
  X(cuMemRelease, (CUmemGenericAllocationHandle))                                                  \
  X(cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long))     \
  X(cuMemUnmap, (CUdeviceptr, size_t))                                                             \
  X(cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc*, size_t))                         \
  X(cuMemGetAccess, (unsigned long long*, const CUmemLocation*, CUdeviceptr))                      \
  X(cuMemGetAddressRange_v2, (CUdeviceptr*, size_t*, CUdeviceptr))                                 \
  X(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle*, void*))                           \
  X(cuMemGetAllocationPropertiesFromHandle, (CUmemAllocationProp*, CUmemGenericAllocationHandle))  \
  X(cuMemExportToShareableHandle,                                                                  \
    (void*, CUmemGenericAllocationHandle, CUmemAllocationHandleType, unsigned long long))          \
  X(cuMemImportFromShareableHandle,                                                                \
    (CUmemGenericAllocationHandle*, void*, CUmemAllocationHandleType))                             \
  X(cuIpcGetMemHandle, (CUipcMemHandle*, CUdeviceptr))                                             \
  X(cuIpcOpenMemHandle_v2, (CUdeviceptr*, CUipcMemHandle, unsigned))                               \
  X(cuIpcCloseMemHandle, (CUdeviceptr))                                                            \
  X(cuIpcGetEventHandle, (CUipcEventHandle*, CUevent))                                             \
  X(cuIpcOpenEventHandle, (CUevent*, CUipcEventHandle))                                            \
  X(cuMemcpyAsync, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                                   \
  X(cuMemcpyPeerAsync, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream))         \
  X(cuMemcpyBatchAsync_v2,                                                                         \
    (CUdeviceptr*, CUdeviceptr*, size_t*, size_t, CUmemcpyAttributes*, size_t*, size_t, CUstream)) \
  X(cuMemcpyHtoD_v2, (CUdeviceptr, const void*, size_t))                                           \
  X(cuMemcpyDtoH_v2, (void*, CUdeviceptr, size_t))                                                 \
  X(cuMemcpyDtoD_v2, (CUdeviceptr, CUdeviceptr, size_t))                                           \
  X(cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void*, size_t, CUstream))                            \
  X(cuMemcpyDtoHAsync_v2, (void*, CUdeviceptr, size_t, CUstream))                                  \
  X(cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                            \
  X(cuMemsetD8_v2, (CUdeviceptr, unsigned char, size_t))                                           \
  X(cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream))                               \
  X(cuStreamCreate, (CUstream*, unsigned))                                                         \
  X(cuStreamCreateWithPriority, (CUstream*, unsigned, int))                                        \
  X(cuStreamGetPriority, (CUstream, int*))                                                         \
  X(cuStreamGetFlags, (CUstream, unsigned*))                                                       \
  X(cuStreamDestroy_v2, (CUstream))                                                                \
  X(cuStreamSynchronize, (CUstream))                                                               \
  X(cuStreamQuery, (CUstream))                                                                     \
  X(cuStreamWaitEvent, (CUstream, CUevent, unsigned))                                              \
  X(cuStreamGetId, (CUstream, unsigned long long*))                                                \
  X(cuStreamGetCtx, (CUstream, CUcontext*))                                                        \
  X(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus*))                                       \
  X(cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode))                                      \
  X(cuStreamGetCaptureInfo_v3, (CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,           \
                                const CUgraphNode**, const CUgraphEdgeData**, size_t*))            \
  X(cuGraphGetNodes, (CUgraph, CUgraphNode*, size_t*))                                             \
  X(cuStreamEndCapture, (CUstream, CUgraph*))                                                      \
  X(cuGraphInstantiateWithFlags, (CUgraphExec*, CUgraph, unsigned long long))                      \
  X(cuGraphLaunch, (CUgraphExec, CUstream))                                                        \
  X(cuGraphDestroy, (CUgraph))                                                                     \
  X(cuGraphExecDestroy, (CUgraphExec))                                                             \
  X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode*))                                     \
  X(cuEventCreate, (CUevent*, unsigned))                                                           \
  X(cuEventRecord, (CUevent, CUstream))                                                            \
  X(cuEventQuery, (CUevent))                                                                       \
  X(cuEventSynchronize, (CUevent))                                                                 \
  X(cuEventDestroy_v2, (CUevent))                                                                  \
  X(cuLaunchKernel, (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,       \
                     unsigned, CUstream, void**, void**))                                          \
  X(cuLaunchHostFunc, (CUstream, CUhostFn, void*))
