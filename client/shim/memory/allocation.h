#pragma once

#include <atomic>
#include <cstdint>

#include "base/bytes.h"
#include "gpu/driver.h"

namespace gpuslice::shim {

// What the driver would know about a pointer from cuMemAlloc, for one that it didn't allocate.
struct Allocation {
  CUdeviceptr address = 0;
  Bytes size = 0;  // As asked for.
  CUcontext context = nullptr;
  uint64_t buffer_id = 0;
  uint64_t ipc_token = 0;  // Set once it has a legacy IPC handle.
  size_t gpu = 0;
  bool shared = false;    // Another process or a device may see its memory, even once it is freed.
  bool imported = false;  // It is another process's.
  bool sync_memops = false;
  bool in_chunks = true;  // If not, it is the driver's own, with another size and id.
};

// Unique in the process, and clear of the driver's own ids, which count up from 0.
inline uint64_t NewBufferId() {
  static std::atomic<uint64_t> next = uint64_t{1} << 48;
  return next.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace gpuslice::shim
