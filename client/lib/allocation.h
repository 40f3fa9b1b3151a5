#pragma once

// Buffers that are one ordinary allocation in a context.

#include <memory>

#include "client/lib/buffer.h"

namespace gpuslice::lib {

Status AllocDevice(const Runtime& runtime, CUdevice device, size_t size,
                   std::unique_ptr<Buffer>& buffer);
Status AllocPinned(const Runtime& runtime, CUdevice device, size_t size,
                   std::unique_ptr<Buffer>& buffer);
Status AllocManaged(const Runtime& runtime, CUdevice device, size_t size,
                    gpuslice_location preferred, int numa_node, std::unique_ptr<Buffer>& buffer);

}  // namespace gpuslice::lib
