#include "client/shim/pools.h"

#include <algorithm>

#include "client/shim/captures.h"

namespace gpuslice::shim {
namespace {

constexpr Bytes kPoolStep = 32_MiB;  // The driver grows a pool by multiples of this.

}  // namespace

void Pools::Add(CUmemoryPool pool, size_t gpu, bool managed) {
  const std::lock_guard lock(mutex_);
  pools_.try_emplace(pool, Pool{gpu, managed});
}

bool Pools::Has(CUmemoryPool pool) {
  const std::lock_guard lock(mutex_);
  return pools_.contains(pool);
}

CUresult Pools::Destroy(CUmemoryPool pool, const Lender::Call& destroy) {
  const std::lock_guard lock(mutex_);
  const CUresult result = destroy();
  if (const auto at = pools_.find(pool); result == CUDA_SUCCESS && at != pools_.end()) {
    Charge(at->second, 0, 0);  // Allocations that outlive it are measured by the agent.
    pools_.erase(at);
  }
  return result;
}

Bytes Pools::Attribute(CUmemoryPool pool, CUmemPool_attribute attribute) const {
  const RelaxedCapture relaxed(driver_);
  cuuint64_t value = 0;
  driver_.cuMemPoolGetAttribute(pool, attribute, &value);
  return static_cast<Bytes>(value);
}

bool Pools::Charge(Pool& pool, Bytes reserved, Bytes loan) {
  const Bytes growth = reserved - std::exchange(pool.charged, reserved);
  if (growth == 0 && loan == 0) return false;
  charged_ += growth;
  wire::Loans change{.open = -loan};
  (pool.managed ? change.unlisted : change.lent) = growth;
  return (connection_.Settle(pool.gpu, change) & wire::kOverLimit) != 0 && growth > loan;
}

CUresult Pools::Allocate(CUmemoryPool handle, Bytes size, const Lender::Call& allocate,
                         const Lender::Undo& undo) {
  std::unique_lock lock(mutex_);
  Pool& pool = pools_.at(handle);
  const Bytes reserved = Attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
  const Bytes idle = reserved - Attribute(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  Charge(pool, reserved, 0);
  lock.unlock();

  // Idle memory may be of no use to this stream, and then the pool needs the whole size.
  const Bytes most = RoundUp(size, kPoolStep);
  for (Bytes wanted = RoundUp(std::max<Bytes>(size - idle, 0), kPoolStep);; wanted = most) {
    Bytes loan = 0;
    CUresult result = lender_.Borrow(pool.gpu, wanted, loan);
    if (result != CUDA_SUCCESS) return result;
    result = allocate();
    lock.lock();
    const bool over = Charge(pool, Attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), loan);
    lock.unlock();
    if (result == CUDA_SUCCESS && over) {
      undo();
      Trim(pool.gpu);
      result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result != CUDA_ERROR_OUT_OF_MEMORY || wanted == most) return result;
  }
}

void Pools::Refresh() {
  if (charged_ == 0) return;
  const std::lock_guard lock(mutex_);
  for (auto& [handle, pool] : pools_) {
    if (pool.charged > 0) Charge(pool, Attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  }
}

void Pools::Trim(size_t gpu) {
  {
    const RelaxedCapture relaxed(driver_);
    const std::lock_guard lock(mutex_);
    for (const auto& [handle, pool] : pools_) {
      if (pool.gpu == gpu) driver_.cuMemPoolTrimTo(handle, 0);
    }
  }
  Refresh();
}

}  // namespace gpuslice::shim
