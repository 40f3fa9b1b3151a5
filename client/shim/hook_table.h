#pragma once

// Every hook of the CUDA shim: the driver's symbol, its number of arguments, and its handler in
// handlers.h. A row exports the symbol and has cuGetProcAddress return it. Handlers get the runtime
// and the driver's own function first. Any other symbol resolves straight to the driver.
// clang-format off
#define GPUSLICE_HOOKS(X) \
  /* Contexts and the device */ \
  X(cuDevicePrimaryCtxRetain,         2,  RetainPrimary) \
  X(cuDevicePrimaryCtxRelease,        1,  EndPrimary) \
  X(cuDevicePrimaryCtxRelease_v2,     1,  EndPrimary) \
  X(cuDevicePrimaryCtxReset,          1,  EndPrimary) \
  X(cuDevicePrimaryCtxReset_v2,       1,  EndPrimary) \
  X(cuCtxCreate_v2,                   3,  CreateContext) \
  X(cuCtxCreate_v3,                   5,  CreateContext) \
  X(cuCtxCreate_v4,                   4,  CreateContext) \
  X(cuCtxDestroy,                     1,  DestroyContext) \
  X(cuCtxDestroy_v2,                  1,  DestroyContext) \
  X(cuCtxSetLimit,                    2,  SetLimit) \
  X(cuCtxEnablePeerAccess,            2,  EnablePeer) \
  X(cuCtxDisablePeerAccess,           1,  DisablePeer) \
  X(cuDeviceTotalMem_v2,              2,  TotalMem) \
  X(cuMemGetInfo_v2,                  2,  MemGetInfo) \
  /* Plain allocations */ \
  X(cuMemAlloc_v2,                    2,  MemAlloc) \
  X(cuMemAllocPitch_v2,               5,  MemAllocPitch) \
  X(cuMemAllocManaged,                3,  MemAllocManaged) \
  X(cuMemFree_v2,                     1,  MemFree) \
  /* What makes arena pointers behave as the driver's */ \
  X(cuMemGetAddressRange_v2,          3,  GetAddressRange) \
  X(cuPointerGetAttribute,            3,  GetPointerAttribute) \
  X(cuPointerGetAttributes,           4,  GetPointerAttributes) \
  X(cuPointerSetAttribute,            3,  SetPointerAttribute) \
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
  X(cuStreamEndCapture,               2,  EndCapture) \
  X(cuStreamEndCapture_ptsz,          2,  EndCapture) \
  /* The program's own virtual memory */ \
  X(cuMemCreate,                      4,  MemCreate) \
  X(cuMemRelease,                     1,  MemRelease) \
  X(cuMemRetainAllocationHandle,      2,  RetainHandle) \
  X(cuMemExportToShareableHandle,     4,  ExportHandle) \
  X(cuMemMap,                         5,  MemMap) \
  X(cuMemUnmap,                       2,  MemUnmap) \
  X(cuMemSetAccess,                   4,  MemSetAccess) \
  /* Stream-ordered allocation */ \
  X(cuMemPoolCreate,                  2,  PoolCreate) \
  X(cuMemGetDefaultMemPool,           3,  GetPool) \
  X(cuMemGetMemPool,                  3,  GetPool) \
  X(cuMemPoolDestroy,                 1,  PoolDestroy) \
  X(cuMemPoolTrimTo,                  2,  PoolTrim) \
  X(cuMemPoolSetAccess,               3,  PoolSetAccess) \
  X(cuMemAllocAsync,                  3,  AllocAsync<kLegacyStream>) \
  X(cuMemAllocAsync_ptsz,             3,  AllocAsync<kThreadStream>) \
  X(cuMemAllocFromPoolAsync,          4,  AllocFromPool<kLegacyStream>) \
  X(cuMemAllocFromPoolAsync_ptsz,     4,  AllocFromPool<kThreadStream>) \
  X(cuMemFreeAsync,                   2,  FreeAsync<kLegacyStream>) \
  X(cuMemFreeAsync_ptsz,              2,  FreeAsync<kThreadStream>) \
  X(cuStreamSynchronize,              1,  Synchronize) \
  X(cuStreamSynchronize_ptsz,         1,  Synchronize) \
  X(cuEventSynchronize,               1,  Synchronize) \
  X(cuCtxSynchronize,                 0,  Synchronize) \
  X(cuCtxSynchronize_v2,              1,  Synchronize) \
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
  X(cuModuleUnload,                   1,  FreesUnknown) \
  /* Calls that may load code or grow local memory. Only their result is looked at. */ \
  X(cuLibraryLoadData,                8,  RetryIfFull) \
  X(cuLibraryLoadFromFile,            8,  RetryIfFull) \
  X(cuLibraryGetModule,               2,  RetryIfFull) \
  X(cuLibraryGetGlobal,               4,  RetryIfFull) \
  X(cuKernelGetFunction,              2,  RetryIfFull) \
  X(cuKernelGetAttribute,             4,  RetryIfFull) \
  X(cuModuleGetFunction,              3,  RetryIfFull) \
  X(cuModuleGetGlobal_v2,             4,  RetryIfFull)

// Launches may do the same. They go straight to the driver, and to their handler only if it says
// that it is out of memory.
#define GPUSLICE_LAUNCH_HOOKS(X) \
  X(cuLaunchKernel,                   11, RetryWithLoan) \
  X(cuLaunchKernel_ptsz,              11, RetryWithLoan) \
  X(cuLaunchKernelEx,                 4,  RetryWithLoan) \
  X(cuLaunchKernelEx_ptsz,            4,  RetryWithLoan) \
  X(cuLaunchCooperativeKernel,        10, RetryWithLoan) \
  X(cuLaunchCooperativeKernel_ptsz,   10, RetryWithLoan)

// Hooks that work before CUDA is initialised. Their handlers get no runtime.
#define GPUSLICE_EARLY_HOOKS(X) \
  X(cuInit,                           1,  Init) \
  X(cuGetProcAddress,                 4,  GetProcAddress) \
  X(cuGetProcAddress_v2,              5,  GetProcAddress)
// clang-format on

#define GPUSLICE_ALL_HOOKS(X) GPUSLICE_HOOKS(X) GPUSLICE_LAUNCH_HOOKS(X) GPUSLICE_EARLY_HOOKS(X)
