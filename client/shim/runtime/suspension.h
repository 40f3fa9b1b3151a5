#pragma once

#include <vector>

#include "base/mutex.h"
#include "client/shim/memory/heap.h"
#include "client/shim/memory/views.h"

namespace gpuslice::shim {

// Gets the process ready for a checkpoint. The driver can't restore a process that maps imported
// memory, so the chunks are unmapped, with their data left in them, and mapped again afterwards.
// Thread-safe.
class Suspension {
 public:
  Suspension(const Driver& driver, Connection& connection, Views& views)
      : driver_(driver), connection_(connection), views_(views) {}

  // Call it for each heap, before any other thread has this.
  void Add(Heap& heap) { heaps_.push_back(&heap); }

  // Both may be repeated. A failure to suspend changes nothing.
  CUresult Suspend(const CUcheckpointLockArgs& arguments);
  CUresult Resume();

  // Runs `call` unless the process is suspended, when the driver would keep it waiting.
  template <typename Call>
  void Unless(Call call) {
    const Lock lock(mutex_);
    if (!suspended_) call();
  }

 private:
  struct Parked {
    MappedPiece mapped;
    CUdeviceptr address;  // 0 if it wasn't mapped.
    PrivateFd fd;         // Keeps the data, whatever becomes of the agent.
  };

  CUresult AwaitIdle(CUcheckpointLockArgs arguments);
  CUresult Park() GPUSLICE_REQUIRES(mutex_);
  void Reopen() GPUSLICE_REQUIRES(mutex_);

  const Driver& driver_;
  Connection& connection_;
  Views& views_;
  std::vector<Heap*> heaps_;
  Mutex mutex_;
  bool suspended_ GPUSLICE_GUARDED_BY(mutex_) = false;
  std::vector<Parked> parked_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
