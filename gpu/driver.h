#pragma once

// Declares every version of every entry point under its exported name, with no renaming macros.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <string>

namespace gpuslice {

// Every driver from R525 on has these.
#define GPUSLICE_DRIVER_FUNCTIONS(X) \
  X(cuArrayDestroy)                  \
  X(cuCtxDestroy_v2)                 \
  X(cuCtxDisablePeerAccess)          \
  X(cuCtxGetCurrent)                 \
  X(cuCtxGetDevice)                  \
  X(cuCtxGetLimit)                   \
  X(cuCtxPopCurrent_v2)              \
  X(cuCtxPushCurrent_v2)             \
  X(cuCtxSynchronize)                \
  X(cuDeviceCanAccessPeer)           \
  X(cuDeviceGet)                     \
  X(cuDeviceGetAttribute)            \
  X(cuDeviceGetCount)                \
  X(cuDeviceGetDefaultMemPool)       \
  X(cuDeviceGetMemPool)              \
  X(cuDeviceGetUuid_v2)              \
  X(cuDeviceGraphMemTrim)            \
  X(cuDevicePrimaryCtxGetState)      \
  X(cuDevicePrimaryCtxRelease_v2)    \
  X(cuDevicePrimaryCtxRetain)        \
  X(cuEventCreate)                   \
  X(cuEventQuery)                    \
  X(cuEventRecord)                   \
  X(cuGetErrorName)                  \
  X(cuGraphExecDestroy)              \
  X(cuGraphGetNodes)                 \
  X(cuGraphMemAllocNodeGetParams)    \
  X(cuGraphNodeGetType)              \
  X(cuGraphUpload)                   \
  X(cuInit)                          \
  X(cuMemAddressFree)                \
  X(cuMemAddressReserve)             \
  X(cuMemAlloc_v2)                   \
  X(cuMemCreate)                     \
  X(cuMemExportToShareableHandle)    \
  X(cuMemFreeAsync)                  \
  X(cuMemFree_v2)                    \
  X(cuMemGetAllocationGranularity)   \
  X(cuMemGetInfo_v2)                 \
  X(cuMemHostGetDevicePointer_v2)    \
  X(cuMemHostRegister_v2)            \
  X(cuMemImportFromShareableHandle)  \
  X(cuMemMap)                        \
  X(cuMemPoolGetAttribute)           \
  X(cuMemPoolSetAttribute)           \
  X(cuMemPoolTrimTo)                 \
  X(cuMemPrefetchAsync)              \
  X(cuMemRelease)                    \
  X(cuMemSetAccess)                  \
  X(cuMemUnmap)                      \
  X(cuMipmappedArrayDestroy)         \
  X(cuModuleUnload)                  \
  X(cuPointerGetAttribute)           \
  X(cuStreamBatchMemOp_v2)           \
  X(cuStreamCreate)                  \
  X(cuStreamDestroy_v2)              \
  X(cuStreamGetCtx)                  \
  X(cuStreamGetFlags)                \
  X(cuStreamIsCapturing)             \
  X(cuStreamQuery)                   \
  X(cuStreamSynchronize)             \
  X(cuThreadExchangeStreamCaptureMode)

// These are null in a driver that is too old, or that runs no kernels.
#define GPUSLICE_OPTIONAL_DRIVER_FUNCTIONS(X) \
  X(cuCheckpointProcessGetState)              \
  X(cuCheckpointProcessLock)                  \
  X(cuCheckpointProcessUnlock)                \
  X(cuFuncGetAttribute)                       \
  X(cuGraphChildGraphNodeGetGraph)            \
  X(cuGreenCtxDestroy)                        \
  X(cuKernelGetAttribute)                     \
  X(cuLibraryUnload)

// The CUDA driver's entry points, loaded at run time. The library is never unloaded.
struct Driver {
  // Fills the table from the library `name`, as dlopen finds it. Returns why not, or "".
  std::string Load(const char* name);

  // Returns an entry point that is not in the table, or null.
  void* Find(const char* symbol) const;

  // Returns a name such as "CUDA_ERROR_OUT_OF_MEMORY".
  std::string ErrorName(CUresult result) const;

  // Returns the UUID as NVML and nvidia-smi write it, or "" if there is no such device.
  std::string Uuid(CUdevice device) const;

  void* library = nullptr;
#define GPUSLICE_MEMBER(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  GPUSLICE_DRIVER_FUNCTIONS(GPUSLICE_MEMBER)
  GPUSLICE_OPTIONAL_DRIVER_FUNCTIONS(GPUSLICE_MEMBER)
#undef GPUSLICE_MEMBER
};

}  // namespace gpuslice
