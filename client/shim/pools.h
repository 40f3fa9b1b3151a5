#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "client/shim/lender.h"

namespace gpuslice::shim {

// Charges stream-ordered pools for what they have reserved. A pool grows inside an allocation, but
// shrinks at any synchronisation, so the charge is refreshed after those that the program asks for,
// and now and then for the implicit ones. Thread-safe.
class Pools {
 public:
  Pools(const Driver& driver, Connection& connection, Lender& lender)
      : driver_(driver), connection_(connection), lender_(lender) {}

  void Add(CUmemoryPool pool, size_t gpu, bool managed);
  bool Has(CUmemoryPool pool);
  // Runs `destroy`, and forgets the pool if that succeeds.
  CUresult Destroy(CUmemoryPool pool, const Lender::Call& destroy);

  // Runs `allocate`, which takes `size` from `pool`. Needs no agent unless the pool grows.
  CUresult Allocate(CUmemoryPool pool, Bytes size, const Lender::Call& allocate,
                    const Lender::Undo& undo);

  // Takes no lock while no pool has memory.
  void Refresh();
  // Has the GPU's pools give back what they aren't using.
  void Trim(size_t gpu);

 private:
  struct Pool {
    size_t gpu = 0;
    bool managed = false;
    Bytes charged = 0;
  };

  // These need `mutex_`.
  Bytes Attribute(CUmemoryPool pool, CUmemPool_attribute attribute) const;
  // Tells the agent of a change, and closes `loan`. Returns whether the slice is over its size.
  bool Charge(Pool& pool, Bytes reserved, Bytes loan);

  const Driver& driver_;
  Connection& connection_;
  Lender& lender_;
  std::mutex mutex_;
  std::map<CUmemoryPool, Pool> pools_;
  std::atomic<Bytes> charged_ = 0;  // For all pools.
};

}  // namespace gpuslice::shim
