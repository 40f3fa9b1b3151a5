#pragma once

#include "gpu/driver.h"

#if CUDA_VERSION < 13030
// A newer driver has these, whatever the headers are.
extern "C" {
CUresult cuStreamBeginRecaptureToGraph(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);
CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);
}
#endif

// Every hook of the CUDA shim: the driver's symbol, its number of arguments, and its handler in
// handlers.h. A row exports the symbol and has cuGetProcAddress return it. Handlers get the runtime
// and the driver's own function first. Any other symbol resolves straight to the driver, and
// unhooked.txt says why it may.
// clang-format off
#define GPUSLICE_HOOKS(X) \
  /* Contexts and the device */ \
  X(cuDevicePrimaryCtxRetain,         2,  RetainPrimary) \
  X(cuDevicePrimaryCtxRelease,        1,  EndPrimary) \
  X(cuDevicePrimaryCtxRelease_v2,     1,  EndPrimary) \
  X(cuDevicePrimaryCtxReset,          1,  EndPrimary) \
  X(cuDevicePrimaryCtxReset_v2,       1,  EndPrimary) \
  X(cuCtxCreate,                      3,  CreateContext) \
  X(cuCtxCreate_v2,                   3,  CreateContext) \
  X(cuCtxCreate_v3,                   5,  CreateContext) \
  X(cuCtxCreate_v4,                   4,  CreateContext) \
  X(cuCtxDestroy,                     1,  DestroyContext) \
  X(cuCtxDestroy_v2,                  1,  DestroyContext) \
  X(cuCtxAttach,                      2,  AttachContext) \
  X(cuCtxDetach,                      1,  DetachContext) \
  X(cuGreenCtxCreate,                 4,  CreateGreenContext) \
  X(cuGreenCtxDestroy,                1,  DestroyGreenContext) \
  X(cuCtxSetLimit,                    2,  SetLimit) \
  X(cuCtxEnablePeerAccess,            2,  EnablePeer) \
  X(cuCtxDisablePeerAccess,           1,  DisablePeer) \
  X(cuDeviceTotalMem,                 2,  TotalMem32) \
  X(cuDeviceTotalMem_v2,              2,  TotalMem) \
  X(cuMemGetInfo,                     2,  MemGetInfo32) \
  X(cuMemGetInfo_v2,                  2,  MemGetInfo) \
  /* Plain allocations */ \
  X(cuMemAlloc_v2,                    2,  MemAlloc) \
  X(cuMemAllocPitch_v2,               5,  MemAllocPitch) \
  X(cuMemAllocManaged,                3,  MemAllocManaged) \
  X(cuMemFree_v2,                     1,  MemFree) \
  X(cuMemHostAlloc,                   3,  AllocHost) \
  X(cuMemAllocHost_v2,                2,  AllocHost) \
  X(cuMemHostRegister_v2,             3,  RegisterHost) \
  X(cuMemFreeHost,                    1,  Unpin) \
  X(cuMemHostUnregister,              1,  Unpin) \
  /* What makes arena pointers behave as the driver's */ \
  X(cuMemGetAddressRange_v2,          3,  GetAddressRange) \
  X(cuPointerGetAttribute,            3,  GetPointerAttribute) \
  X(cuPointerGetAttributes,           4,  GetPointerAttributes) \
  X(cuPointerSetAttribute,            3,  SetPointerAttribute) \
  X(cuMemGetAccess,                   3,  GetAccess) \
  X(cuIpcGetMemHandle,                2,  GetIpcHandle) \
  X(cuIpcOpenMemHandle,               3,  OpenIpcHandle) \
  X(cuIpcOpenMemHandle_v2,            3,  OpenIpcHandle) \
  X(cuIpcCloseMemHandle,              1,  CloseIpcHandle) \
  X(cuStreamBeginCapture,             1,  BeginCapture) \
  X(cuStreamBeginCapture_ptsz,        1,  BeginCapture) \
  X(cuStreamBeginCapture_v2,          2,  BeginCapture) \
  X(cuStreamBeginCapture_v2_ptsz,     2,  BeginCapture) \
  X(cuStreamBeginCaptureToGraph,      6,  BeginCapture) \
  X(cuStreamBeginCaptureToGraph_ptsz, 6,  BeginCapture) \
  X(cuStreamBeginRecaptureToGraph,    5,  BeginCapture) \
  X(cuStreamBeginRecaptureToGraph_ptsz, 5,  BeginCapture) \
  X(cuStreamEndCapture,               2,  EndCapture) \
  X(cuStreamEndCapture_ptsz,          2,  EndCapture) \
  /* The program's own virtual memory */ \
  X(cuMemCreate,                      4,  MemCreate) \
  X(cuMemRelease,                     1,  MemRelease) \
  X(cuMemRetainAllocationHandle,      2,  RetainHandle) \
  X(cuMemMap,                         5,  MemMap) \
  X(cuMemUnmap,                       2,  MemUnmap) \
  X(cuMemMapArrayAsync,               3,  MapArrays) \
  X(cuMemMapArrayAsync_ptsz,          3,  MapArrays) \
  X(cuMemSetAccess,                   4,  MemSetAccess) \
  X(cuMulticastBindMem,               6,  BindHandle<2>) \
  X(cuMulticastBindMem_v2,            7,  BindHandle<3>) \
  X(cuMulticastBindAddr,              5,  BindRange<2>) \
  X(cuMulticastBindAddr_v2,           6,  BindRange<3>) \
  /* Sharing */ \
  X(cuMemExportToShareableHandle,     4,  ExportHandle) \
  X(cuMemImportFromShareableHandle,   3,  ImportHandle) \
  X(cuMemPoolExportToShareableHandle, 4,  ExportPool) \
  X(cuMemPoolImportFromShareableHandle, 4,  ImportPool) \
  X(cuMemPoolImportPointer,           3,  RetryIfFull) \
  X(cuMemGetHandleForAddressRange,    5,  ExportRange) \
  /* Stream-ordered allocation */ \
  X(cuMemPoolCreate,                  2,  PoolCreate) \
  X(cuMemGetDefaultMemPool,           3,  GetPool) \
  X(cuMemGetMemPool,                  3,  GetPool) \
  X(cuMemPoolDestroy,                 1,  PoolDestroy) \
  X(cuMemPoolTrimTo,                  2,  OnPools<&Pools::TrimTo>) \
  X(cuMemPoolGetAttribute,            3,  OnPools<&Pools::GetAttribute>) \
  X(cuMemPoolSetAttribute,            3,  OnPools<&Pools::SetAttribute>) \
  X(cuMemPoolSetAccess,               3,  PoolSetAccess) \
  X(cuMemAllocAsync,                  3,  AllocAsync<kLegacyStream>) \
  X(cuMemAllocAsync_ptsz,             3,  AllocAsync<kThreadStream>) \
  X(cuMemAllocFromPoolAsync,          4,  AllocFromPool<kLegacyStream>) \
  X(cuMemAllocFromPoolAsync_ptsz,     4,  AllocFromPool<kThreadStream>) \
  X(cuMemFreeAsync,                   2,  FreeAsync<kLegacyStream>) \
  X(cuMemFreeAsync_ptsz,              2,  FreeAsync<kThreadStream>) \
  X(cuStreamSynchronize,              1,  SynchronizeStream<kLegacyStream>) \
  X(cuStreamSynchronize_ptsz,         1,  SynchronizeStream<kThreadStream>) \
  X(cuEventSynchronize,               1,  Synchronize) \
  X(cuCtxSynchronize,                 0,  SynchronizeContext) \
  X(cuCtxSynchronize_v2,              1,  SynchronizeContext) \
  X(cuStreamDestroy,                  1,  DestroyStream) \
  X(cuStreamDestroy_v2,               1,  DestroyStream) \
  /* Graphs */ \
  X(cuGraphInstantiate,               5,  Instantiate) \
  X(cuGraphInstantiate_v2,            5,  Instantiate) \
  X(cuGraphInstantiateWithFlags,      3,  Instantiate) \
  X(cuGraphInstantiateWithParams,     3,  Instantiate) \
  X(cuGraphInstantiateWithParams_ptsz, 3, Instantiate) \
  X(cuGraphExecDestroy,               1,  DestroyGraphExec) \
  X(cuGraphUpload,                    2,  RunGraph<kLegacyStream>) \
  X(cuGraphUpload_ptsz,               2,  RunGraph<kThreadStream>) \
  X(cuGraphLaunch,                    2,  RunGraph<kLegacyStream>) \
  X(cuGraphLaunch_ptsz,               2,  RunGraph<kThreadStream>) \
  X(cuDeviceGraphMemTrim,             1,  TrimGraphMemory) \
  /* Arrays and modules */ \
  X(cuArrayCreate_v2,                 2,  CreateArray) \
  X(cuArray3DCreate_v2,               2,  CreateArray3D) \
  X(cuMipmappedArrayCreate,           3,  CreateMipmap) \
  X(cuArrayDestroy,                   1,  FreesUnknown) \
  X(cuMipmappedArrayDestroy,          1,  FreesUnknown) \
  X(cuModuleLoad,                     2,  LoadModule) \
  X(cuModuleLoadData,                 2,  LoadModule) \
  X(cuModuleLoadDataEx,               5,  LoadModule) \
  X(cuModuleLoadFatBinary,            2,  LoadModule) \
  X(cuModuleUnload,                   1,  Unloads) \
  /* The 32-bit calls, for a context from the first cuCtxCreate */ \
  X(cuMemAlloc,                       2,  MayLoad) \
  X(cuMemAllocPitch,                  5,  MayLoad) \
  X(cuMemFree,                        1,  FreesUnknown) \
  X(cuArrayCreate,                    2,  MayLoad) \
  X(cuArray3DCreate,                  2,  MayLoad) \
  /* Calls for which the driver may take memory unasked */ \
  X(cuLibraryLoadData,                8,  Creates<&Driver::cuLibraryUnload>) \
  X(cuLibraryLoadFromFile,            8,  Creates<&Driver::cuLibraryUnload>) \
  X(cuLibraryUnload,                  1,  Unloads) \
  X(cuLibraryGetModule,               2,  Loads<1>) \
  X(cuLibraryGetGlobal,               4,  Loads<2>) \
  X(cuLibraryGetManaged,              4,  Loads<2>) \
  X(cuLibraryGetUnifiedFunction,      3,  Loads<1>) \
  X(cuKernelGetFunction,              2,  Loads<1>) \
  X(cuKernelGetAttribute,             4,  RetryIfFull) \
  X(cuKernelSetAttribute,             4,  Loads<2>) \
  X(cuKernelSetCacheConfig,           3,  Loads<0>) \
  X(cuModuleGetFunction,              3,  MayLoad) \
  X(cuModuleEnumerateFunctions,       3,  Loads<2>) \
  X(cuModuleGetTexRef,                3,  Loads<1>) \
  X(cuModuleGetSurfRef,               3,  Loads<1>) \
  X(cuModuleGetGlobal,                4,  Loads<2>) \
  X(cuModuleGetGlobal_v2,             4,  Loads<2>) \
  X(cuFuncLoad,                       1,  Loads<0>) \
  X(cuFuncGetAttribute,               3,  Loads<2>) \
  X(cuFuncSetAttribute,               3,  Loads<0>) \
  X(cuFuncSetCacheConfig,             2,  Loads<0>) \
  X(cuFuncSetSharedMemConfig,         2,  Loads<0>) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, 4,  Loads<1>) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 5,  Loads<1>) \
  X(cuOccupancyMaxPotentialBlockSize, 6,  Loads<2>) \
  X(cuOccupancyMaxPotentialBlockSizeWithFlags, 7,  Loads<2>) \
  X(cuOccupancyAvailableDynamicSMemPerBlock, 4,  Loads<1>) \
  X(cuOccupancyMaxPotentialClusterSize, 3,  Loads<1>) \
  X(cuOccupancyMaxActiveClusters,     3,  Loads<1>) \
  X(cuGraphAddKernelNode,             5,  RetryIfFull) \
  X(cuGraphAddKernelNode_v2,          5,  RetryIfFull) \
  X(cuGraphAddNode,                   5,  RetryIfFull) \
  X(cuGraphAddNode_v2,                6,  RetryIfFull) \
  X(cuGraphAddChildGraphNode,         5,  RetryIfFull) \
  X(cuGraphClone,                     2,  RetryIfFull) \
  X(cuGraphConditionalHandleCreate,   5,  RetryIfFull) \
  X(cuGraphKernelNodeSetParams,       2,  RetryIfFull) \
  X(cuGraphKernelNodeSetParams_v2,    2,  RetryIfFull) \
  X(cuGraphNodeSetParams,             2,  RetryIfFull) \
  X(cuGraphExecNodeSetParams,         3,  RetryIfFull) \
  X(cuGraphExecChildGraphNodeSetParams, 3,  RetryIfFull) \
  X(cuGraphExecKernelNodeSetParams,   3,  RetryIfFull) \
  X(cuGraphExecKernelNodeSetParams_v2, 3,  RetryIfFull) \
  X(cuGraphExecUpdate,                4,  RetryIfFull) \
  X(cuGraphExecUpdate_v2,             3,  RetryIfFull) \
  X(cuStreamCreate,                   2,  Creates<&Driver::cuStreamDestroy_v2>) \
  X(cuStreamCreateWithPriority,       3,  Creates<&Driver::cuStreamDestroy_v2>) \
  X(cuGreenCtxStreamCreate,           4,  Creates<&Driver::cuStreamDestroy_v2>) \
  X(cuEventCreate,                    2,  RetryIfFull) \
  X(cuIpcGetEventHandle,              2,  RetryIfFull) \
  X(cuIpcOpenEventHandle,             2,  RetryIfFull) \
  X(cuExternalMemoryGetMappedBuffer,  3,  RetryIfFull) \
  X(cuExternalMemoryGetMappedMipmappedArray, 3,  RetryIfFull) \
  X(cuLaunchCooperativeKernelMultiDevice, 3,  RetryIfFull) \
  X(cuTexObjectCreate,                4,  RetryIfFull) \
  X(cuSurfObjectCreate,               2,  RetryIfFull)

// After its first launch a kernel goes straight to the driver, and to LaunchKernel only if that
// fails. The last column is which argument is the kernel.
#define GPUSLICE_LAUNCH_HOOKS(X) \
  X(cuLaunchKernel,                   11, 0) \
  X(cuLaunchKernel_ptsz,              11, 0) \
  X(cuLaunchKernelEx,                 4,  1) \
  X(cuLaunchKernelEx_ptsz,            4,  1) \
  X(cuLaunch,                         1,  0) \
  X(cuLaunchGrid,                     3,  0) \
  X(cuLaunchGridAsync,                4,  0) \
  X(cuLaunchCooperativeKernel,        10, 0) \
  X(cuLaunchCooperativeKernel_ptsz,   10, 0)

// The other calls that reach device memory or follow a stream's work. They have no handler: they
// wait during a checkpoint, and tell the gate whether they are work for the GPU or wait for some.
#define GPUSLICE_BARRIER_HOOKS(X) \
  X(cuMemBatchDecompressAsync, 5, kWork) X(cuMemBatchDecompressAsync_ptsz, 5, kWork) \
  X(cuMemcpy, 3, kWork) X(cuMemcpy_ptds, 3, kWork) \
  X(cuMemcpy2DAsync_v2, 2, kWork) X(cuMemcpy2DAsync_v2_ptsz, 2, kWork) \
  X(cuMemcpy2DUnaligned_v2, 1, kWork) X(cuMemcpy2DUnaligned_v2_ptds, 1, kWork) \
  X(cuMemcpy2D_v2, 1, kWork) X(cuMemcpy2D_v2_ptds, 1, kWork) \
  X(cuMemcpy3DAsync_v2, 2, kWork) X(cuMemcpy3DAsync_v2_ptsz, 2, kWork) \
  X(cuMemcpy3DBatchAsync, 5, kWork) X(cuMemcpy3DBatchAsync_ptsz, 5, kWork) \
  X(cuMemcpy3DBatchAsync_v2, 4, kWork) X(cuMemcpy3DBatchAsync_v2_ptsz, 4, kWork) \
  X(cuMemcpy3DPeer, 1, kWork) X(cuMemcpy3DPeer_ptds, 1, kWork) \
  X(cuMemcpy3DPeerAsync, 2, kWork) X(cuMemcpy3DPeerAsync_ptsz, 2, kWork) \
  X(cuMemcpy3D_v2, 1, kWork) X(cuMemcpy3D_v2_ptds, 1, kWork) \
  X(cuMemcpyAsync, 4, kWork) X(cuMemcpyAsync_ptsz, 4, kWork) \
  X(cuMemcpyAtoA_v2, 5, kWork) X(cuMemcpyAtoA_v2_ptds, 5, kWork) \
  X(cuMemcpyAtoD_v2, 4, kWork) X(cuMemcpyAtoD_v2_ptds, 4, kWork) \
  X(cuMemcpyBatchAsync, 9, kWork) X(cuMemcpyBatchAsync_ptsz, 9, kWork) \
  X(cuMemcpyBatchAsync_v2, 8, kWork) X(cuMemcpyBatchAsync_v2_ptsz, 8, kWork) \
  X(cuMemcpyDtoA_v2, 4, kWork) X(cuMemcpyDtoA_v2_ptds, 4, kWork) \
  X(cuMemcpyDtoDAsync_v2, 4, kWork) X(cuMemcpyDtoDAsync_v2_ptsz, 4, kWork) \
  X(cuMemcpyDtoD_v2, 3, kWork) X(cuMemcpyDtoD_v2_ptds, 3, kWork) \
  X(cuMemcpyPeer, 5, kWork) X(cuMemcpyPeer_ptds, 5, kWork) \
  X(cuMemcpyPeerAsync, 6, kWork) X(cuMemcpyPeerAsync_ptsz, 6, kWork) \
  X(cuMemsetD16Async, 4, kWork) X(cuMemsetD16Async_ptsz, 4, kWork) \
  X(cuMemsetD16_v2, 3, kWork) X(cuMemsetD16_v2_ptds, 3, kWork) \
  X(cuMemsetD2D16Async, 6, kWork) X(cuMemsetD2D16Async_ptsz, 6, kWork) \
  X(cuMemsetD2D16_v2, 5, kWork) X(cuMemsetD2D16_v2_ptds, 5, kWork) \
  X(cuMemsetD2D32Async, 6, kWork) X(cuMemsetD2D32Async_ptsz, 6, kWork) \
  X(cuMemsetD2D32_v2, 5, kWork) X(cuMemsetD2D32_v2_ptds, 5, kWork) \
  X(cuMemsetD2D8Async, 6, kWork) X(cuMemsetD2D8Async_ptsz, 6, kWork) \
  X(cuMemsetD2D8_v2, 5, kWork) X(cuMemsetD2D8_v2_ptds, 5, kWork) \
  X(cuMemsetD32Async, 4, kWork) X(cuMemsetD32Async_ptsz, 4, kWork) \
  X(cuMemsetD32_v2, 3, kWork) X(cuMemsetD32_v2_ptds, 3, kWork) \
  X(cuMemsetD8Async, 4, kWork) X(cuMemsetD8Async_ptsz, 4, kWork) \
  X(cuMemsetD8_v2, 3, kWork) X(cuMemsetD8_v2_ptds, 3, kWork) \
  X(cuEventRecord, 2, kWaits) X(cuEventRecord_ptsz, 2, kWaits) \
  X(cuEventRecordWithFlags, 3, kWaits) X(cuEventRecordWithFlags_ptsz, 3, kWaits) \
  X(cuLaunchHostFunc, 3, kWaits) X(cuLaunchHostFunc_ptsz, 3, kWaits) \
  X(cuMemcpyDtoHAsync_v2, 4, kWaits) X(cuMemcpyDtoHAsync_v2_ptsz, 4, kWaits) \
  X(cuMemcpyDtoH_v2, 3, kWaits) X(cuMemcpyDtoH_v2_ptds, 3, kWaits) \
  X(cuStreamAddCallback, 4, kWaits) X(cuStreamAddCallback_ptsz, 4, kWaits) \
  X(cuStreamBatchMemOp, 4, kWaits) X(cuStreamBatchMemOp_ptsz, 4, kWaits) \
  X(cuStreamBatchMemOp_v2, 4, kWaits) X(cuStreamBatchMemOp_v2_ptsz, 4, kWaits) \
  X(cuStreamQuery, 1, kWaits) X(cuStreamQuery_ptsz, 1, kWaits) \
  X(cuStreamWaitEvent, 3, kWaits) X(cuStreamWaitEvent_ptsz, 3, kWaits) \
  X(cuStreamWaitValue32, 4, kWaits) X(cuStreamWaitValue32_ptsz, 4, kWaits) \
  X(cuStreamWaitValue32_v2, 4, kWaits) X(cuStreamWaitValue32_v2_ptsz, 4, kWaits) \
  X(cuStreamWaitValue64, 4, kWaits) X(cuStreamWaitValue64_ptsz, 4, kWaits) \
  X(cuStreamWaitValue64_v2, 4, kWaits) X(cuStreamWaitValue64_v2_ptsz, 4, kWaits) \
  X(cuMemcpyHtoDAsync_v2, 4, kWaits) X(cuMemcpyHtoDAsync_v2_ptsz, 4, kWaits) \
  X(cuMemcpyHtoD_v2, 3, kWaits) X(cuMemcpyHtoD_v2_ptds, 3, kWaits) \
  X(cuStreamWriteValue32, 4, kWaits) X(cuStreamWriteValue32_ptsz, 4, kWaits) \
  X(cuStreamWriteValue32_v2, 4, kWaits) X(cuStreamWriteValue32_v2_ptsz, 4, kWaits) \
  X(cuStreamWriteValue64, 4, kWaits) X(cuStreamWriteValue64_ptsz, 4, kWaits) \
  X(cuStreamWriteValue64_v2, 4, kWaits) X(cuStreamWriteValue64_v2_ptsz, 4, kWaits) \
  X(cuWaitExternalSemaphoresAsync, 4, kWaits) X(cuWaitExternalSemaphoresAsync_ptsz, 4, kWaits)

// Hooks that work before CUDA is initialised. Their handlers get no runtime.
#define GPUSLICE_EARLY_HOOKS(X) \
  X(cuInit,                           1,  Init) \
  X(cuCheckpointProcessLock,          2,  LockProcess) \
  X(cuCheckpointProcessUnlock,        2,  UnlockProcess) \
  X(cuGetProcAddress,                 4,  GetProcAddress) \
  X(cuGetProcAddress_v2,              5,  GetProcAddress)
// clang-format on

#define GPUSLICE_ALL_HOOKS(X) \
  GPUSLICE_HOOKS(X) GPUSLICE_LAUNCH_HOOKS(X) GPUSLICE_BARRIER_HOOKS(X) GPUSLICE_EARLY_HOOKS(X)
