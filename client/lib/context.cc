#include "client/lib/context.h"

namespace gpuslice::lib {

Context::~Context() {
  if (retained_) runtime_.cuDevicePrimaryCtxRelease_v2(*retained_);
}

Status Context::Acquire(CUdevice device) {
  GPUSLICE_TRY(runtime_.CheckDevice(device));
  GPUSLICE_TRY(runtime_.Check(runtime_.cuCtxGetCurrent(&context_), "find the current context"));
  if (context_ != nullptr) {
    CUdevice current = 0;
    const CUresult result = runtime_.cuCtxGetDevice(&current);
    if (result == CUDA_SUCCESS && current == device) return {};
    // A released primary context stays current on the threads that used it.
    if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED) {
      GPUSLICE_TRY(runtime_.Check(result, "find the current context's GPU"));
    }
  }
  return RetainPrimary(device);
}

Status Context::RetainPrimary(CUdevice device) {
  GPUSLICE_TRY(runtime_.Check(runtime_.cuDevicePrimaryCtxRetain(&context_, device),
                              "get a context on GPU ", device));
  retained_ = device;
  return {};
}

Status Context::Wait() const {
  return runtime_.Check(Run(runtime_.cuCtxSynchronize), "wait for pending work");
}

Status Context::WaitForPrimary(const Runtime& runtime, CUdevice device, CUcontext done) {
  unsigned flags = 0;
  int active = 0;
  GPUSLICE_TRY(runtime.Check(runtime.cuDevicePrimaryCtxGetState(device, &flags, &active),
                             "find the context of GPU ", device));
  if (active == 0) return {};
  Context primary(runtime);
  GPUSLICE_TRY(primary.RetainPrimary(device));
  if (primary.context_ == done) return {};
  return runtime.Check(primary.Run(runtime.cuCtxSynchronize), "wait for the work on GPU ", device);
}

Status Context::WaitForAll(const Runtime& runtime, std::span<const CUdevice> devices) {
  CUcontext current = nullptr;
  Status first = runtime.Check(runtime.cuCtxGetCurrent(&current), "find the current context");
  if (current != nullptr) {
    const CUresult result = runtime.cuCtxSynchronize();
    if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED) {
      first = runtime.Check(result, "wait for the current context's work");
    }
  }
  for (const CUdevice device : devices) {
    Status status = WaitForPrimary(runtime, device, current);
    if (first.ok()) first = std::move(status);
  }
  return first;
}

}  // namespace gpuslice::lib
