#pragma once

#include <span>

#include "client/shim/memory/captures.h"
#include "client/shim/memory/pushed_context.h"

namespace gpuslice::shim {

// Frees pointers from the driver's cuMemAlloc that nothing is using. cuMemFree would wait for all
// the context's kernels, which may be waiting for whoever needs this memory.
inline void FreeWithoutWaiting(const Driver& driver, CUcontext context,
                               std::span<const CUdeviceptr> addresses) {
  const RelaxedCapture relaxed(driver);
  const PushedContext pushed(driver, context);
  if (!pushed) return;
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
}

}  // namespace gpuslice::shim
