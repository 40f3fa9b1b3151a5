#pragma once

#include <memory>

#include "client/lib/buffer.h"

namespace gpuslice::lib {

Status CreateGrowable(const Runtime& runtime, CUdevice device, size_t size,
                      const gpuslice_buffer_options& options, std::unique_ptr<Buffer>& buffer);

}  // namespace gpuslice::lib
