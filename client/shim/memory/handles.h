#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "base/mutex.h"
#include "client/shim/agent/lender.h"
#include "client/shim/memory/exports.h"
#include "client/shim/memory/loan_cache.h"
#include "client/shim/support/range_set.h"

namespace gpuslice::shim {

// Charges the program's own cuMemCreate allocations until their last handle and mapping go, and
// then gives those that were never shared to the cache. It keeps an fd of each that it imports, so
// that the exporter stays charged. Each method runs `call`, the driver's function, under the lock,
// since the driver reuses a handle's value at once; none of those waits for the GPU. Thread-safe.
class Handles {
 public:
  using Handle = CUmemGenericAllocationHandle;

  Handles(const Driver& driver, Exports& exports, LoanCache& cache)
      : driver_(driver), exports_(exports), cache_(cache) {}

  // With no `kind` it is never cached.
  void Add(Handle handle, std::shared_ptr<Charge> charge, std::optional<LoanCache::Kind> kind);
  // Call these before memory is shared, or bound to something that outlives its handle.
  void NeverReuse(Handle handle);
  void NeverReuse(Range mapped);

  CUresult Import(const Handle* handle, int fd, const Lender::Call& call);
  CUresult Retain(const Handle* handle, const Lender::Call& call);
  CUresult Release(Handle handle, const Lender::Call& call);
  CUresult Map(Handle handle, Range range, const Lender::Call& call);
  CUresult Unmap(CUdeviceptr address, size_t size, const Lender::Call& call);
  void Exported(Handle handle, int fd);
  // Adds what is mapped in `range` to an export's entry and holds.
  void HoldMapped(Range range, export_watch::Export& entry, std::vector<Exports::Hold>& holds);

 private:
  struct Memory {
    std::shared_ptr<Charge> charge;       // Null if it is imported.
    std::shared_ptr<PrivateFd> imported;  // Null otherwise.
    std::optional<LoanCache::Kind> kind;
    int handles = 1;  // The program's.
    int mappings = 0;
    bool withheld = false;  // One of the program's releases hasn't gone to the driver.
    uint32_t export_id = 0;
  };
  struct Mapped {
    Handle handle;
    Bytes size;
  };

  void EndIfUnused(Handle handle) GPUSLICE_REQUIRES(mutex_);
  std::vector<Memory*> MappedIn(Range range) GPUSLICE_REQUIRES(mutex_);

  const Driver& driver_;
  Exports& exports_;
  LoanCache& cache_;
  Mutex mutex_;
  std::unordered_map<Handle, Memory> handles_ GPUSLICE_GUARDED_BY(mutex_);
  std::map<CUdeviceptr, Mapped> mappings_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
