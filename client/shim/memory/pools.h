#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "base/mutex.h"
#include "client/shim/agent/lender.h"
#include "client/shim/memory/exports.h"
#include "client/shim/memory/pool_figures.h"

namespace gpuslice::shim {

// Charges stream-ordered pools for what they have reserved, and has them keep it until it is needed
// elsewhere. The program sees the release threshold that it has set, and what that would have left
// in the pool. Thread-safe.
class Pools {
 public:
  Pools(const Driver& driver, Connection& connection, Lender& lender, Exports& exports)
      : driver_(driver), connection_(connection), lender_(lender), exports_(exports) {}

  void Add(CUmemoryPool pool, size_t gpu, bool managed);
  // Runs `destroy`, and forgets the pool if that succeeds.
  CUresult Destroy(CUmemoryPool pool, const Lender::Call& destroy);

  // An importer keeps every block that it has seen, so a shared pool only grows. `fd` is the one
  // that the program is being given, or -1 for a fabric handle. It is closed on failure.
  CUresult Exported(CUmemoryPool pool, int fd);
  // Keeps a copy of `fd` as long as the pool, so that its exporter stays charged.
  void Imported(CUmemoryPool pool, int fd);

  // Runs `allocate`, which takes `size` from `pool`. Needs no agent unless the pool grows. Returns
  // nullopt, having done nothing, for a pool that wasn't added.
  std::optional<CUresult> Allocate(CUmemoryPool pool, Bytes size, const Lender::Call& allocate,
                                   const Lender::Undo& undo);

  // The program's own calls.
  CUresult GetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value);
  CUresult SetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value);
  CUresult TrimTo(CUmemoryPool pool, size_t keep);

  // These three take no lock while no pool has memory.
  void Refresh();
  // Only a real trim shows how much live allocations pin. This makes those that were left out, for
  // the pools that have any.
  void MakeFiguresExact();
  // The driver trims only memory whose free the program has waited for. So this also repeats a trim
  // that left memory idle.
  void Synchronized();
  // Has the GPU's pools give back what they aren't using, until it makes `amount`.
  void Release(size_t gpu, Bytes amount);

 private:
  struct Pool {
    size_t gpu = 0;
    bool managed = false;
    std::optional<cuuint64_t> threshold;  // The program's, if the driver has been given no limit.
    PoolFigures figures;                  // It is charged for what they show as reserved.
    Bytes untrimmable = 0;                // What was still idle after the last trim.
    bool trim_again = false;
    bool shared = false;
    Bytes dropped = 0;  // Given up while it was shared.
    PrivateFd file;     // Every fd of it is a copy of this one.
    uint32_t export_id = 0;
  };

  Bytes Attribute(CUmemoryPool pool, CUmemPool_attribute attribute) const;
  // Reads the pool's figures, tells the agent of a change, and closes `loan`. Returns whether the
  // pool has put the slice over its size.
  bool Settle(CUmemoryPool handle, Pool& pool, Bytes loan = 0) GPUSLICE_REQUIRES(mutex_);
  // Ends a try of Allocate's.
  CUresult Finish(CUmemoryPool handle, CUresult result, Bytes loan, const Lender::Undo& undo);
  // Really trims it, and returns what that has freed.
  Bytes Trim(CUmemoryPool handle, Pool& pool, Bytes keep) GPUSLICE_REQUIRES(mutex_);
  // Returns the pool if its threshold is the shim's.
  Pool* FindKeeping(CUmemoryPool handle) GPUSLICE_REQUIRES(mutex_);
  void Watch(const Pool& pool, std::vector<Exports::Hold> holds = {}) GPUSLICE_REQUIRES(mutex_);
  void Publish() GPUSLICE_REQUIRES(mutex_);

  const Driver& driver_;
  Connection& connection_;
  Lender& lender_;
  Exports& exports_;
  Mutex mutex_;
  std::map<CUmemoryPool, Pool> pools_ GPUSLICE_GUARDED_BY(mutex_);
  std::map<CUmemoryPool, PrivateFd> imported_ GPUSLICE_GUARDED_BY(mutex_);
  std::atomic<Bytes> charged_ = 0;  // For all pools.
};

}  // namespace gpuslice::shim
