#pragma once

#include <memory>

#include "client/lib/buffer.h"

namespace gpuslice::lib {

Status CreateNamed(const Runtime& runtime, const std::string& name, CUdevice device, size_t size,
                   std::unique_ptr<Buffer>& buffer);
Status OpenNamed(const Runtime& runtime, const std::string& name, gpuslice_access access,
                 std::unique_ptr<Buffer>& buffer);
Status RemoveNamed(const Runtime& runtime, const std::string& name);

}  // namespace gpuslice::lib
