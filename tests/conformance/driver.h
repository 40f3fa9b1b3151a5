#pragma once

#include <cuda.h>
#include <nvml.h>

#include <filesystem>

// clang-format off
#define CONFORMANCE_CUDA_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetProcAddress) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetUuid) X(cuDeviceTotalMem) \
  X(cuDeviceGetAttribute) X(cuDeviceCanAccessPeer) X(cuDevicePrimaryCtxRetain) \
  X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxReset) X(cuDevicePrimaryCtxGetState) \
  X(cuCtxCreate) X(cuCtxDestroy) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSetCurrent) \
  X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxSynchronize) X(cuCtxSetLimit) X(cuCtxGetLimit) \
  X(cuCtxEnablePeerAccess) X(cuCtxDisablePeerAccess) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemAllocPitch) X(cuMemAllocManaged) X(cuMemFree) \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) \
  X(cuIpcCloseMemHandle) X(cuMemGetAddressRange) X(cuPointerGetAttribute) \
  X(cuPointerGetAttributes) X(cuPointerSetAttribute) X(cuMemcpy) X(cuMemcpyHtoD) X(cuMemcpyDtoH) \
  X(cuMemcpyDtoD) X(cuMemcpy2D) X(cuMemsetD8) X(cuMemsetD32) X(cuMemsetD8Async) X(cuMemsetD2D8) \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) X(cuMemRetainAllocationHandle) \
  X(cuMemGetAllocationPropertiesFromHandle) X(cuMemExportToShareableHandle) \
  X(cuMemImportFromShareableHandle) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) \
  X(cuMemUnmap) X(cuMemSetAccess) X(cuMemGetAccess) X(cuStreamCreate) X(cuStreamDestroy) \
  X(cuStreamSynchronize) X(cuStreamGetCtx) X(cuStreamGetDevice) X(cuStreamIsCapturing) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuThreadExchangeStreamCaptureMode) \
  X(cuDeviceGetDefaultMemPool) X(cuDeviceGetMemPool) X(cuDeviceSetMemPool) X(cuMemPoolCreate) \
  X(cuMemPoolDestroy) X(cuMemPoolTrimTo) X(cuMemPoolGetAttribute) X(cuMemPoolSetAttribute) \
  X(cuMemPoolSetAccess) X(cuMemPoolGetAccess) X(cuMemAllocAsync) X(cuMemAllocFromPoolAsync) \
  X(cuMemFreeAsync) X(cuGraphDestroy) X(cuGraphGetNodes) X(cuGraphNodeGetType) \
  X(cuGraphMemAllocNodeGetParams) X(cuGraphInstantiateWithFlags) X(cuGraphUpload) \
  X(cuGraphLaunch) X(cuGraphExecDestroy) X(cuDeviceGetGraphMemAttribute) X(cuDeviceGraphMemTrim) \
  X(cuArrayCreate) X(cuArray3DCreate) X(cuArrayDestroy) X(cuArrayGetMemoryRequirements) \
  X(cuMipmappedArrayCreate) X(cuMipmappedArrayDestroy) X(cuMemHostGetDevicePointer) \
  X(cuStreamBatchMemOp) X(cuStreamQuery) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery)

#define CONFORMANCE_NVML_FUNCTIONS(X) \
  X(nvmlInit) X(nvmlShutdown) X(nvmlSystemGetCudaDriverVersion) X(nvmlDeviceGetCount) \
  X(nvmlDeviceGetHandleByIndex) X(nvmlDeviceGetHandleByUUID) X(nvmlDeviceGetHandleByPciBusId) \
  X(nvmlDeviceGetIndex) X(nvmlDeviceGetUUID) X(nvmlDeviceGetMinorNumber) X(nvmlDeviceGetPciInfo) \
  X(nvmlDeviceGetMemoryInfo) X(nvmlDeviceGetMemoryInfo_v2) X(nvmlDeviceGetMigMode) \
  X(nvmlDeviceGetP2PStatus) X(nvmlDeviceGetNumaNodeId) X(nvmlDeviceGetComputeRunningProcesses) \
  X(nvmlEventSetCreate) X(nvmlEventSetFree) X(nvmlDeviceRegisterEvents) X(nvmlEventSetWait)
// clang-format on

namespace gpuslice::conformance {

// A driver's functions, in the versions that NVIDIA's headers choose. It shares no code with gpu/,
// so that a mistake there can't hide one in the simulator.
struct Driver {
  // Loads the libraries in `library_dir`, or the system's if it is empty, for good. Initialises
  // neither. Throws std::runtime_error if a library or a function is missing.
  explicit Driver(const std::filesystem::path& library_dir);

  std::filesystem::path dir;
  void* cuda;  // For dlsym.
  void* nvml;

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define CONFORMANCE_MEMBER(name) decltype(&::name) name;
  CONFORMANCE_CUDA_FUNCTIONS(CONFORMANCE_MEMBER)
  CONFORMANCE_NVML_FUNCTIONS(CONFORMANCE_MEMBER)
#undef CONFORMANCE_MEMBER
};

}  // namespace gpuslice::conformance
