#pragma once

#include <span>

#include "client/shim/memory/captures.h"

namespace gpuslice::shim {

// Frees pointers from the driver's cuMemAlloc that nothing is using. cuMemFree would wait for all
// the context's kernels, which may be waiting for whoever needs this memory.
inline void FreeWithoutWaiting(const Driver& driver, CUcontext context,
                               std::span<const CUdeviceptr> addresses) {
  const RelaxedCapture relaxed(driver);
  if (driver.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS) return;
  CUstream stream = nullptr;
  const bool has_stream = driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS;
  for (const CUdeviceptr address : addresses) {
    if (!has_stream || driver.cuMemFreeAsync(address, stream) != CUDA_SUCCESS)
      driver.cuMemFree_v2(address);
  }
  if (has_stream) {
    driver.cuStreamSynchronize(stream);
    driver.cuStreamDestroy_v2(stream);
  }
  driver.cuCtxPopCurrent_v2(&context);
}

}  // namespace gpuslice::shim
