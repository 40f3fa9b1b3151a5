#pragma once

#include "client/lib/runtime.h"
#include "gpu/vmm.h"

namespace gpuslice::lib {

// What is the same for every chunk of a growable buffer.
struct MemoryKind {
  // Checks `options` against the GPU. Their handle type must not be AUTO.
  static Status Choose(const Runtime& runtime, CUdevice device,
                       const gpuslice_buffer_options& options, MemoryKind& kind);

  // `size` is a multiple of the granularity.
  Status Create(const Runtime& runtime, Bytes size, MemHandle& memory) const;

  CUmemAllocationProp properties{};
  gpuslice_handle_type handle_type = GPUSLICE_HANDLE_NONE;
  Bytes granularity = 0;
};

}  // namespace gpuslice::lib
