#pragma once

#include <memory>
#include <span>

#include "client/lib/buffer.h"

namespace gpuslice::lib {

Status Import(const Runtime& runtime, CUdevice device, size_t size,
              std::span<const gpuslice_chunk> chunks, gpuslice_access access,
              std::unique_ptr<Buffer>& buffer);

}  // namespace gpuslice::lib
