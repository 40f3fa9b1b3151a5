#pragma once

// What the agent says about the slice. No connection is kept, so this is safe across fork.

#include <vector>

#include "gpu/nvml.h"
#include "protocol/wire.h"

namespace gpuslice::shim {

const Nvml& RealNvml();

// Gets the agent's answer for each of the slice's GPUs. Waits half a minute for it to come back.
nvmlReturn_t QuerySlice(uint32_t flags, std::vector<wire::Message>& gpus);

// The same for one of them. Any other GPU gives NVML_ERROR_NO_PERMISSION.
nvmlReturn_t QueryGpu(nvmlDevice_t device, uint32_t flags, wire::Message& gpu);

}  // namespace gpuslice::shim
