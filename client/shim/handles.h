#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "client/shim/lender.h"

namespace gpuslice::shim {

// Charges the program's own cuMemCreate allocations until their last handle, mapping and exported
// fd go. Each method runs `call`, the driver's function, under the lock, since the driver reuses a
// handle's value at once; none of those waits for the GPU. Thread-safe.
class Handles {
 public:
  using Handle = CUmemGenericAllocationHandle;

  explicit Handles(Connection& connection) : connection_(connection) {}

  // Takes over a charge of `size` that has been settled.
  void Add(Handle handle, size_t gpu, Bytes size);

  CUresult Retain(const Handle* handle, const Lender::Call& call);
  CUresult Release(Handle handle, const Lender::Call& call);
  CUresult Map(Handle handle, CUdeviceptr address, const Lender::Call& call);
  CUresult Unmap(CUdeviceptr address, size_t size, const Lender::Call& call);
  void Exported(Handle handle, int fd);

  // Ends the charge for memory whose exported fds the program has closed.
  void Refresh();

 private:
  struct Memory {
    size_t gpu = 0;
    Bytes size = 0;
    int references = 1;  // Handles and mappings.
    int fds = 0;
  };

  // These need `mutex_`.
  void Unreference(Handle handle);
  void DropFd(Memory& memory);

  Connection& connection_;
  std::mutex mutex_;
  std::unordered_map<Handle, std::shared_ptr<Memory>> handles_;
  std::map<CUdeviceptr, Handle> mappings_;
  std::map<int, std::shared_ptr<Memory>> fds_;
};

}  // namespace gpuslice::shim
