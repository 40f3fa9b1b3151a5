#pragma once

// Every function of the simulated driver. The exports, the declarations of their implementations,
// cuGetProcAddress and the names that Control accepts all come from these tables. Each row is
// checked against NVIDIA's headers when it is compiled.

// X(name, version suffix, per-thread-stream suffix, first CUDA version, arity, implementation)
#define SIM_CUDA_ENTRY_POINTS(X)                                               \
  /* entry_points.cc, errors.cc */                                             \
  X(cuInit, , , 2000, 1, Init)                                                 \
  X(cuDriverGetVersion, , , 2020, 1, DriverGetVersion)                         \
  X(cuGetProcAddress, , , 11030, 4, GetProcAddressV1)                          \
  X(cuGetProcAddress, _v2, , 12000, 5, GetProcAddress)                         \
  X(cuGetErrorName, , , 6000, 2, GetErrorName)                                 \
  X(cuGetErrorString, , , 6000, 2, GetErrorString)                             \
  /* devices.cc */                                                             \
  X(cuDeviceGet, , , 2000, 2, DeviceGet)                                       \
  X(cuDeviceGetCount, , , 2000, 1, DeviceGetCount)                             \
  X(cuDeviceGetName, , , 2000, 3, DeviceGetName)                               \
  X(cuDeviceGetUuid, , , 9020, 2, DeviceGetUuid)                               \
  X(cuDeviceGetUuid, _v2, , 11040, 2, DeviceGetUuid)                           \
  X(cuDeviceGetPCIBusId, , , 4010, 3, DeviceGetPCIBusId)                       \
  X(cuDeviceTotalMem, _v2, , 3020, 2, DeviceTotalMem)                          \
  X(cuDeviceGetAttribute, , , 2000, 3, DeviceGetAttribute)                     \
  X(cuDeviceCanAccessPeer, , , 4000, 3, DeviceCanAccessPeer)                   \
  X(cuDeviceGetP2PAttribute, , , 8000, 4, DeviceGetP2PAttribute)               \
  /* contexts.cc */                                                            \
  X(cuDevicePrimaryCtxRetain, , , 7000, 2, PrimaryCtxRetain)                   \
  X(cuDevicePrimaryCtxRelease, , , 7000, 1, PrimaryCtxRelease)                 \
  X(cuDevicePrimaryCtxRelease, _v2, , 11000, 1, PrimaryCtxRelease)             \
  X(cuDevicePrimaryCtxReset, , , 7000, 1, PrimaryCtxReset)                     \
  X(cuDevicePrimaryCtxReset, _v2, , 11000, 1, PrimaryCtxReset)                 \
  X(cuDevicePrimaryCtxGetState, , , 7000, 3, PrimaryCtxGetState)               \
  X(cuCtxCreate, _v2, , 3020, 3, CtxCreateV2)                                  \
  X(cuCtxCreate, _v3, , 11040, 5, CtxCreateV3)                                 \
  X(cuCtxCreate, _v4, , 12050, 4, CtxCreate)                                   \
  X(cuCtxDestroy, , , 2000, 1, CtxDestroy)                                     \
  X(cuCtxDestroy, _v2, , 4000, 1, CtxDestroy)                                  \
  X(cuCtxAttach, , , 2000, 2, CtxAttach)                                       \
  X(cuCtxDetach, , , 2000, 1, CtxDetach)                                       \
  X(cuCtxPushCurrent, , , 2000, 1, CtxPushCurrent)                             \
  X(cuCtxPushCurrent, _v2, , 4000, 1, CtxPushCurrent)                          \
  X(cuCtxPopCurrent, , , 2000, 1, CtxPopCurrent)                               \
  X(cuCtxPopCurrent, _v2, , 4000, 1, CtxPopCurrent)                            \
  X(cuCtxSetCurrent, , , 4000, 1, CtxSetCurrent)                               \
  X(cuCtxGetCurrent, , , 4000, 1, CtxGetCurrent)                               \
  X(cuCtxGetDevice, , , 2000, 1, CtxGetDeviceV1)                               \
  X(cuCtxGetDevice, _v2, , 13000, 2, CtxGetDevice)                             \
  X(cuCtxSynchronize, , , 2000, 0, CtxSynchronizeV1)                           \
  X(cuCtxSynchronize, _v2, , 13000, 1, CtxSynchronize)                         \
  X(cuCtxSetLimit, , , 3010, 2, CtxSetLimit)                                   \
  X(cuCtxGetLimit, , , 3010, 2, CtxGetLimit)                                   \
  X(cuCtxEnablePeerAccess, , , 4000, 2, CtxEnablePeerAccess)                   \
  X(cuCtxDisablePeerAccess, , , 4000, 1, CtxDisablePeerAccess)                 \
  X(cuModuleLoadData, , , 2000, 2, ModuleLoadData)                             \
  X(cuModuleLoadDataEx, , , 2010, 5, ModuleLoadDataEx)                         \
  X(cuModuleUnload, , , 2000, 1, ModuleUnload)                                 \
  /* allocations.cc */                                                         \
  X(cuMemGetInfo, _v2, , 3020, 2, MemGetInfo)                                  \
  X(cuMemAlloc, _v2, , 3020, 2, MemAlloc)                                      \
  X(cuMemAllocPitch, _v2, , 3020, 5, MemAllocPitch)                            \
  X(cuMemAllocManaged, , , 6000, 3, MemAllocManaged)                           \
  X(cuMemAdvise, _v2, , 12020, 4, MemAdvise)                                   \
  X(cuMemPrefetchAsync, , , 8000, 4, MemPrefetchAsync)                         \
  X(cuMemFree, _v2, , 3020, 1, MemFree)                                        \
  X(cuMemHostAlloc, , , 2020, 3, MemHostAlloc)                                 \
  X(cuMemAllocHost, _v2, , 3020, 2, MemAllocHost)                              \
  X(cuMemFreeHost, , , 2000, 1, MemFreeHost)                                   \
  X(cuIpcGetMemHandle, , , 4010, 2, IpcGetMemHandle)                           \
  X(cuIpcOpenMemHandle, , , 4010, 3, IpcOpenMemHandle)                         \
  X(cuIpcOpenMemHandle, _v2, , 11000, 3, IpcOpenMemHandle)                     \
  X(cuIpcCloseMemHandle, , , 4010, 1, IpcCloseMemHandle)                       \
  /* pointers.cc */                                                            \
  X(cuMemGetAddressRange, _v2, , 3020, 3, MemGetAddressRange)                  \
  X(cuPointerGetAttribute, , , 4000, 3, PointerGetAttribute)                   \
  X(cuPointerGetAttributes, , , 7000, 4, PointerGetAttributes)                 \
  X(cuPointerSetAttribute, , , 6000, 3, PointerSetAttribute)                   \
  /* copies.cc */                                                              \
  X(cuMemcpy, , , 4000, 3, Memcpy)                                             \
  X(cuMemcpy, , _ptds, 7000, 3, Memcpy)                                        \
  X(cuMemcpyAsync, , , 4000, 4, MemcpyAsync)                                   \
  X(cuMemcpyAsync, , _ptsz, 7000, 4, MemcpyAsync)                              \
  X(cuMemcpyHtoD, _v2, , 3020, 3, MemcpyHtoD)                                  \
  X(cuMemcpyHtoD, _v2, _ptds, 7000, 3, MemcpyHtoD)                             \
  X(cuMemcpyHtoDAsync, _v2, , 3020, 4, MemcpyHtoDAsync)                        \
  X(cuMemcpyHtoDAsync, _v2, _ptsz, 7000, 4, MemcpyHtoDAsync)                   \
  X(cuMemcpyDtoH, _v2, , 3020, 3, MemcpyDtoH)                                  \
  X(cuMemcpyDtoH, _v2, _ptds, 7000, 3, MemcpyDtoH)                             \
  X(cuMemcpyDtoHAsync, _v2, , 3020, 4, MemcpyDtoHAsync)                        \
  X(cuMemcpyDtoHAsync, _v2, _ptsz, 7000, 4, MemcpyDtoHAsync)                   \
  X(cuMemcpyDtoD, _v2, , 3020, 3, MemcpyDtoD)                                  \
  X(cuMemcpyDtoD, _v2, _ptds, 7000, 3, MemcpyDtoD)                             \
  X(cuMemcpyDtoDAsync, _v2, , 3020, 4, MemcpyDtoDAsync)                        \
  X(cuMemcpyDtoDAsync, _v2, _ptsz, 7000, 4, MemcpyDtoDAsync)                   \
  X(cuMemcpy2D, _v2, , 3020, 1, Memcpy2D)                                      \
  X(cuMemcpy2D, _v2, _ptds, 7000, 1, Memcpy2D)                                 \
  X(cuMemsetD8, _v2, , 3020, 3, MemsetD8)                                      \
  X(cuMemsetD8, _v2, _ptds, 7000, 3, MemsetD8)                                 \
  X(cuMemsetD8Async, , , 3020, 4, MemsetD8Async)                               \
  X(cuMemsetD8Async, , _ptsz, 7000, 4, MemsetD8Async)                          \
  X(cuMemsetD32, _v2, , 3020, 3, MemsetD32)                                    \
  X(cuMemsetD32, _v2, _ptds, 7000, 3, MemsetD32)                               \
  X(cuMemsetD32Async, , , 3020, 4, MemsetD32Async)                             \
  X(cuMemsetD32Async, , _ptsz, 7000, 4, MemsetD32Async)                        \
  X(cuMemsetD2D8, _v2, , 3020, 5, MemsetD2D8)                                  \
  X(cuMemsetD2D8, _v2, _ptds, 7000, 5, MemsetD2D8)                             \
  /* vmm.cc */                                                                 \
  X(cuMemGetAllocationGranularity, , , 10020, 3, MemGetGranularity)            \
  X(cuMemCreate, , , 10020, 4, MemCreate)                                      \
  X(cuMemRelease, , , 10020, 1, MemRelease)                                    \
  X(cuMemGetAllocationPropertiesFromHandle, , , 10020, 2, MemGetProperties)    \
  X(cuMemExportToShareableHandle, , , 10020, 4, MemExport)                     \
  X(cuMemImportFromShareableHandle, , , 10020, 3, MemImport)                   \
  X(cuMemAddressReserve, , , 10020, 5, MemAddressReserve)                      \
  X(cuMemAddressFree, , , 10020, 2, MemAddressFree)                            \
  X(cuMemMap, , , 10020, 5, MemMap)                                            \
  X(cuMemUnmap, , , 10020, 2, MemUnmap)                                        \
  X(cuMemSetAccess, , , 10020, 4, MemSetAccess)                                \
  X(cuMemGetAccess, , , 10020, 3, MemGetAccess)                                \
  X(cuMemRetainAllocationHandle, , , 11000, 2, MemRetainHandle)                \
  X(cuMulticastBindMem, , , 12010, 6, MulticastBindMem)                        \
  X(cuMulticastBindAddr, , , 12010, 5, MulticastBindAddr)                      \
  /* streams.cc */                                                             \
  X(cuStreamCreate, , , 2000, 2, StreamCreate)                                 \
  X(cuStreamDestroy, , , 2000, 1, StreamDestroy)                               \
  X(cuStreamDestroy, _v2, , 4000, 1, StreamDestroy)                            \
  X(cuStreamSynchronize, , , 2000, 1, StreamSynchronize)                       \
  X(cuStreamSynchronize, , _ptsz, 7000, 1, StreamSynchronize)                  \
  X(cuStreamGetCtx, , , 9020, 2, StreamGetCtxV1)                               \
  X(cuStreamGetCtx, , _ptsz, 9020, 2, StreamGetCtxV1)                          \
  X(cuStreamGetCtx, _v2, , 12050, 3, StreamGetCtx)                             \
  X(cuStreamGetCtx, _v2, _ptsz, 12050, 3, StreamGetCtx)                        \
  X(cuStreamGetDevice, , , 12080, 2, StreamGetDevice)                          \
  X(cuStreamGetDevice, , _ptsz, 12080, 2, StreamGetDevice)                     \
  X(cuStreamGetFlags, , , 5050, 2, StreamGetFlags)                             \
  X(cuStreamGetFlags, , _ptsz, 7000, 2, StreamGetFlags)                        \
  X(cuStreamIsCapturing, , , 10000, 2, StreamIsCapturing)                      \
  X(cuStreamIsCapturing, , _ptsz, 10000, 2, StreamIsCapturing)                 \
  X(cuStreamBeginCapture, , , 10000, 1, StreamBeginCaptureV1)                  \
  X(cuStreamBeginCapture, , _ptsz, 10000, 1, StreamBeginCaptureV1)             \
  X(cuStreamBeginCapture, _v2, , 10010, 2, StreamBeginCapture)                 \
  X(cuStreamBeginCapture, _v2, _ptsz, 10010, 2, StreamBeginCapture)            \
  X(cuStreamBeginCaptureToGraph, , , 12030, 6, StreamBeginCaptureToGraph)      \
  X(cuStreamBeginCaptureToGraph, , _ptsz, 12030, 6, StreamBeginCaptureToGraph) \
  X(cuStreamEndCapture, , , 10000, 2, StreamEndCapture)                        \
  X(cuStreamEndCapture, , _ptsz, 10000, 2, StreamEndCapture)                   \
  X(cuThreadExchangeStreamCaptureMode, , , 10010, 1, ExchangeCaptureMode)      \
  /* pools.cc */                                                               \
  X(cuDeviceGetDefaultMemPool, , , 11020, 2, DeviceGetDefaultMemPool)          \
  X(cuDeviceGetMemPool, , , 11020, 2, DeviceGetMemPool)                        \
  X(cuDeviceSetMemPool, , , 11020, 2, DeviceSetMemPool)                        \
  X(cuMemPoolCreate, , , 11020, 2, MemPoolCreate)                              \
  X(cuMemPoolDestroy, , , 11020, 1, MemPoolDestroy)                            \
  X(cuMemPoolTrimTo, , , 11020, 2, MemPoolTrimTo)                              \
  X(cuMemPoolGetAttribute, , , 11020, 3, MemPoolGetAttribute)                  \
  X(cuMemPoolSetAttribute, , , 11020, 3, MemPoolSetAttribute)                  \
  X(cuMemPoolSetAccess, , , 11020, 3, MemPoolSetAccess)                        \
  X(cuMemPoolGetAccess, , , 11020, 3, MemPoolGetAccess)                        \
  X(cuMemAllocAsync, , , 11020, 3, MemAllocAsync)                              \
  X(cuMemAllocAsync, , _ptsz, 11020, 3, MemAllocAsync)                         \
  X(cuMemAllocFromPoolAsync, , , 11020, 4, MemAllocFromPoolAsync)              \
  X(cuMemAllocFromPoolAsync, , _ptsz, 11020, 4, MemAllocFromPoolAsync)         \
  X(cuMemFreeAsync, , , 11020, 2, MemFreeAsync)                                \
  X(cuMemFreeAsync, , _ptsz, 11020, 2, MemFreeAsync)                           \
  /* kernels.cc */                                                             \
  X(cuLaunchKernel, , , 4000, 11, LaunchKernel)                                \
  X(cuLaunchKernel, , _ptsz, 7000, 11, LaunchKernel)                           \
  X(cuStreamBatchMemOp, _v2, , 11070, 4, StreamBatchMemOp)                     \
  X(cuMemHostRegister, _v2, , 6050, 3, MemHostRegister)                        \
  X(cuMemHostGetDevicePointer, _v2, , 3020, 3, MemHostGetDevicePointer)        \
  /* events.cc */                                                              \
  X(cuEventCreate, , , 2000, 2, EventCreate)                                   \
  X(cuEventRecord, , , 2000, 2, EventRecord)                                   \
  X(cuEventRecord, , _ptsz, 7000, 2, EventRecord)                              \
  X(cuEventQuery, , , 2000, 1, EventQuery)                                     \
  X(cuStreamQuery, , , 2000, 1, StreamQuery)                                   \
  X(cuStreamQuery, , _ptsz, 7000, 1, StreamQuery)                              \
  /* graphs.cc */                                                              \
  X(cuGraphCreate, , , 10000, 2, GraphCreate)                                  \
  X(cuGraphDestroy, , , 10000, 1, GraphDestroy)                                \
  X(cuGraphGetNodes, , , 10000, 3, GraphGetNodes)                              \
  X(cuGraphNodeGetType, , , 10000, 2, GraphNodeGetType)                        \
  X(cuGraphMemAllocNodeGetParams, , , 11040, 2, GraphMemAllocNodeGetParams)    \
  X(cuGraphMemFreeNodeGetParams, , , 11040, 2, GraphMemFreeNodeGetParams)      \
  X(cuGraphInstantiateWithFlags, , , 11040, 3, GraphInstantiate)               \
  X(cuGraphUpload, , , 11010, 2, GraphUpload)                                  \
  X(cuGraphUpload, , _ptsz, 11010, 2, GraphUpload)                             \
  X(cuGraphLaunch, , , 10000, 2, GraphLaunch)                                  \
  X(cuGraphLaunch, , _ptsz, 10000, 2, GraphLaunch)                             \
  X(cuGraphExecDestroy, , , 10000, 1, GraphExecDestroy)                        \
  X(cuDeviceGetGraphMemAttribute, , , 11040, 3, DeviceGetGraphMemAttribute)    \
  X(cuDeviceGraphMemTrim, , , 11040, 1, DeviceGraphMemTrim)                    \
  /* arrays.cc */                                                              \
  X(cuArrayCreate, _v2, , 3020, 2, ArrayCreate)                                \
  X(cuArray3DCreate, _v2, , 3020, 2, Array3DCreate)                            \
  X(cuArrayDestroy, , , 2000, 1, ArrayDestroy)                                 \
  X(cuArrayGetMemoryRequirements, , , 11060, 3, ArrayGetRequirements)          \
  X(cuMipmappedArrayCreate, , , 5000, 3, MipmapCreate)                         \
  X(cuMipmappedArrayDestroy, , , 5000, 1, MipmapDestroy)                       \
  X(cuMipmappedArrayGetMemoryRequirements, , , 11060, 3, MipmapGetRequirements)

// X(symbol, arity, implementation). nvmlErrorString, which has no status to return, is apart.
#define SIM_NVML_ENTRY_POINTS(X)                                       \
  X(nvmlInit, 0, Init)                                                 \
  X(nvmlInit_v2, 0, Init)                                              \
  X(nvmlInitWithFlags, 1, InitWithFlags)                               \
  X(nvmlShutdown, 0, Shutdown)                                         \
  X(nvmlSystemGetDriverVersion, 2, SystemGetDriverVersion)             \
  X(nvmlSystemGetNVMLVersion, 2, SystemGetNvmlVersion)                 \
  X(nvmlSystemGetCudaDriverVersion, 1, SystemGetCudaDriverVersion)     \
  X(nvmlSystemGetCudaDriverVersion_v2, 1, SystemGetCudaDriverVersion)  \
  X(nvmlDeviceGetCount, 1, DeviceGetCount)                             \
  X(nvmlDeviceGetCount_v2, 1, DeviceGetCount)                          \
  X(nvmlDeviceGetHandleByIndex, 2, DeviceGetHandleByIndex)             \
  X(nvmlDeviceGetHandleByIndex_v2, 2, DeviceGetHandleByIndex)          \
  X(nvmlDeviceGetHandleByUUID, 2, DeviceGetHandleByUuid)               \
  X(nvmlDeviceGetHandleByPciBusId, 2, DeviceGetHandleByPciBusId)       \
  X(nvmlDeviceGetHandleByPciBusId_v2, 2, DeviceGetHandleByPciBusId)    \
  X(nvmlDeviceGetIndex, 2, DeviceGetIndex)                             \
  X(nvmlDeviceGetName, 3, DeviceGetName)                               \
  X(nvmlDeviceGetUUID, 3, DeviceGetUuid)                               \
  X(nvmlDeviceGetMinorNumber, 2, DeviceGetMinorNumber)                 \
  X(nvmlDeviceGetPciInfo_v3, 2, DeviceGetPciInfo)                      \
  X(nvmlDeviceGetMemoryInfo, 2, DeviceGetMemoryInfo)                   \
  X(nvmlDeviceGetMemoryInfo_v2, 2, DeviceGetMemoryInfoV2)              \
  X(nvmlDeviceGetMigMode, 3, DeviceGetMigMode)                         \
  X(nvmlDeviceGetUtilizationRates, 2, DeviceGetUtilizationRates)       \
  X(nvmlDeviceGetP2PStatus, 4, DeviceGetP2PStatus)                     \
  X(nvmlDeviceGetNumaNodeId, 2, DeviceGetNumaNodeId)                   \
  X(nvmlDeviceGetComputeRunningProcesses, 3, ComputeProcessesV1)       \
  X(nvmlDeviceGetComputeRunningProcesses_v2, 3, ComputeProcesses)      \
  X(nvmlDeviceGetComputeRunningProcesses_v3, 3, ComputeProcesses)      \
  X(nvmlDeviceGetGraphicsRunningProcesses, 3, GraphicsProcessesV1)     \
  X(nvmlDeviceGetGraphicsRunningProcesses_v2, 3, GraphicsProcesses)    \
  X(nvmlDeviceGetGraphicsRunningProcesses_v3, 3, GraphicsProcesses)    \
  X(nvmlDeviceGetMPSComputeRunningProcesses_v3, 3, GraphicsProcesses)  \
  X(nvmlDeviceGetRunningProcessDetailList, 2, ProcessDetails)          \
  X(nvmlDeviceGetProcessUtilization, 4, ProcessUtilization)            \
  X(nvmlDeviceGetAccountingPids, 3, AccountingPids)                    \
  X(nvmlSystemGetTopologyGpuSet, 3, GpusNearCpu)                       \
  X(nvmlEventSetCreate, 1, EventSetCreate)                             \
  X(nvmlEventSetFree, 1, EventSetFree)                                 \
  X(nvmlDeviceGetSupportedEventTypes, 2, DeviceGetSupportedEventTypes) \
  X(nvmlDeviceRegisterEvents, 3, DeviceRegisterEvents)                 \
  X(nvmlEventSetWait_v2, 3, EventSetWait)
