#include "client/shim/memory/pools.h"

#include <fcntl.h>

#include <algorithm>
#include <limits>

#include "client/shim/memory/captures.h"
#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {
namespace {

CUresult KeepEverything(const Driver& driver, CUmemoryPool pool) {
  cuuint64_t everything = std::numeric_limits<cuuint64_t>::max();
  return driver.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything);
}

}  // namespace

void Pools::Add(CUmemoryPool pool, size_t gpu, bool managed) {
  const Lock lock(mutex_);
  const auto [at, added] = pools_.try_emplace(pool, Pool{gpu, managed});
  if (!added || managed) return;
  const RelaxedCapture relaxed(driver_);
  const auto threshold =
      static_cast<cuuint64_t>(Attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
  if (KeepEverything(driver_, pool) == CUDA_SUCCESS) at->second.threshold = threshold;
}

CUresult Pools::Destroy(CUmemoryPool pool, const Lender::Call& destroy) {
  const Lock lock(mutex_);
  const CUresult result = destroy();
  if (result != CUDA_SUCCESS) return result;
  imported_.erase(pool);
  auto node = pools_.extract(pool);
  if (node.empty()) return result;
  Pool& ended = node.mapped();
  charged_ -= ended.figures.reserved();
  wire::Loans loans{.unlisted = ended.dropped};
  (ended.managed ? loans.unlisted : loans.lent) += ended.figures.reserved();
  // Allocations that outlive it are measured by the agent.
  auto charge = std::make_shared<Charge>(connection_, ended.gpu, loans);
  Watch(ended, {charge});
  ended.file = {};
  exports_.Release(std::move(charge));
  Publish();
  return result;
}

void Pools::Watch(const Pool& pool, std::vector<Exports::Hold> holds) {
  if (!pool.file.valid()) return;
  exports_.Add(pool.file.get(), {pool.export_id, pool.gpu, pool.figures.reserved() + pool.dropped},
               std::move(holds));
}

CUresult Pools::Exported(CUmemoryPool handle, int fd) {
  const Lock lock(mutex_);
  const auto at = pools_.find(handle);
  if (at == pools_.end()) return CUDA_SUCCESS;  // It is on the host.
  Pool& pool = at->second;
  if (pool.figures.kept() > 0) Trim(handle, pool, pool.figures.shown());
  if (fd < 0) {
    exports_.AddUnwatched();
  } else if (pool.file.valid()) {
    dup3(pool.file.get(), fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
  } else {
    pool.file = PrivateFd::Open([fd] { return UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)); });
    if (!pool.file.valid()) {
      close(fd);
      Warn("this process has too many open files to share a pool; raise its limit");
      return CUDA_ERROR_OPERATING_SYSTEM;
    }
    pool.export_id = exports_.NewId();
    Watch(pool);
  }
  pool.shared = true;
  const RelaxedCapture relaxed(driver_);
  KeepEverything(driver_, handle);
  Publish();
  return CUDA_SUCCESS;
}

void Pools::Imported(CUmemoryPool pool, int fd) {
  const Lock lock(mutex_);
  imported_[pool] = PrivateFd::SpareCopy(fd);
}

Bytes Pools::Attribute(CUmemoryPool pool, CUmemPool_attribute attribute) const {
  const RelaxedCapture relaxed(driver_);
  cuuint64_t value = 0;
  driver_.cuMemPoolGetAttribute(pool, attribute, &value);
  return static_cast<Bytes>(value);
}

bool Pools::Settle(CUmemoryPool handle, Pool& pool, Bytes loan) {
  const Bytes before = pool.figures.reserved();
  pool.figures.Update(Attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT),
                      Attribute(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
  pool.untrimmable = std::min(pool.untrimmable, pool.figures.idle());
  const Bytes growth = pool.figures.reserved() - before;
  if (growth == 0 && loan == 0) return false;
  charged_ += growth;
  wire::Loans change{.open = -loan};
  (pool.managed ? change.unlisted : change.lent) = growth;
  if (pool.shared && growth < 0) {
    pool.dropped -= growth;
    change.unlisted -= growth;
  }
  if (growth > 0) {
    Watch(pool);
    Publish();  // The agent would count on idle memory that the pool no longer has.
  }
  return (connection_.Settle(pool.gpu, change) & wire::kOverLimit) != 0 && growth > loan;
}

void Pools::Publish() {
  UsageMeter& meter = connection_.meter();
  for (size_t gpu = 0; gpu < connection_.gpu_uuids().size(); ++gpu) {
    Bytes trimmable = 0;
    Bytes kept = 0;
    for (const auto& [handle, pool] : pools_) {
      if (pool.gpu != gpu || pool.shared) continue;
      kept += pool.figures.kept();
      const Bytes idle = pool.figures.idle();
      // What counts as free must be recalled, even if an earlier trim came too soon for it.
      trimmable += idle > pool.untrimmable ? RoundDown(idle, kPoolStep) : pool.figures.kept();
    }
    wire::StoreWord(meter.gauges().loans[gpu].trimmable, trimmable);
    meter.SetUnused(gpu, UsageMeter::kPools, kept);
  }
}

CUresult Pools::Finish(CUmemoryPool handle, CUresult result, Bytes loan, const Lender::Undo& undo) {
  Lock lock(mutex_);
  Pool& pool = pools_.at(handle);
  const size_t gpu = pool.gpu;
  const bool over = Settle(handle, pool, loan);
  Publish();
  lock.unlock();
  if (result != CUDA_SUCCESS || !over) return result;
  undo();
  Release(gpu, kMaxBytes);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

std::optional<CUresult> Pools::Allocate(CUmemoryPool handle, Bytes size,
                                        const Lender::Call& allocate, const Lender::Undo& undo) {
  Lock lock(mutex_);
  const auto at = pools_.find(handle);
  if (at == pools_.end()) return std::nullopt;
  Pool& pool = at->second;
  if (pool.figures.TakeQuietly(size)) {
    const Bytes reserved = pool.figures.reserved();
    lock.unlock();
    CUresult result = allocate();
    // Idle memory may be of no use to this stream, and then the pool has grown.
    if (Attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) != reserved)
      result = Finish(handle, result, 0, undo);
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    lock.lock();
  }
  Settle(handle, pool);
  const LoanRetries retries = LoanRetries::Bounded(
      RoundUp(std::max<Bytes>(size - pool.figures.idle(), 0), kPoolStep), RoundUp(size, kPoolStep));
  lock.unlock();
  return lender_.TryUnderLoans(pool.gpu, retries, 0, [&](Bytes loan) {
    return Lender::Outcome{Finish(handle, allocate(), loan, undo)};
  });
}

Pools::Pool* Pools::FindKeeping(CUmemoryPool handle) {
  const auto at = pools_.find(handle);
  return at != pools_.end() && at->second.threshold ? &at->second : nullptr;
}

CUresult Pools::GetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  const CUresult result = driver_.cuMemPoolGetAttribute(handle, attribute, value);
  const Lock lock(mutex_);
  const Pool* pool = result == CUDA_SUCCESS ? FindKeeping(handle) : nullptr;
  if (pool == nullptr) return result;
  auto* figure = static_cast<cuuint64_t*>(value);
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) *figure = pool->threshold.value_or(0);
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
    *figure = std::min<cuuint64_t>(*figure, pool->figures.shown());
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    *figure = std::min<cuuint64_t>(*figure, pool->figures.highest_shown());
  return result;
}

CUresult Pools::SetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  const Lock lock(mutex_);
  Pool* pool = value != nullptr ? FindKeeping(handle) : nullptr;
  const bool threshold = pool != nullptr && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
  const CUresult result = threshold ? KeepEverything(driver_, handle)
                                    : driver_.cuMemPoolSetAttribute(handle, attribute, value);
  if (result != CUDA_SUCCESS || pool == nullptr) return result;
  if (threshold) pool->threshold = *static_cast<cuuint64_t*>(value);
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) pool->figures.ResetHighest();
  return result;
}

CUresult Pools::TrimTo(CUmemoryPool handle, size_t keep) {
  const Lock lock(mutex_);
  const auto at = pools_.find(handle);
  if (at == pools_.end()) return driver_.cuMemPoolTrimTo(handle, keep);
  Pool& pool = at->second;
  const bool pretend = pool.threshold && !pool.shared;
  // The driver still says whether the call is allowed.
  const CUresult result = driver_.cuMemPoolTrimTo(handle, pretend ? kMaxBytes : keep);
  Settle(handle, pool);
  if (result == CUDA_SUCCESS && pretend) pool.figures.PretendTrim(keep);
  Publish();
  return result;
}

Bytes Pools::Trim(CUmemoryPool handle, Pool& pool, Bytes keep) {
  const RelaxedCapture relaxed(driver_);
  const Bytes before = pool.figures.reserved();
  driver_.cuMemPoolTrimTo(handle, keep);
  Settle(handle, pool);
  if (pool.figures.reserved() > keep) pool.figures.ShowAll();
  return before - pool.figures.reserved();
}

void Pools::Refresh() {
  if (charged_ == 0) return;
  const Lock lock(mutex_);
  for (auto& [handle, pool] : pools_) {
    if (pool.figures.reserved() > 0) Settle(handle, pool);
  }
  Publish();
}

void Pools::MakeFiguresExact() {
  if (charged_ == 0) return;
  const Lock lock(mutex_);
  for (auto& [handle, pool] : pools_) {
    if (pool.figures.reserved() > 0) Settle(handle, pool);
    if (pool.figures.kept() > 0 && pool.figures.used() > 0)
      Trim(handle, pool, pool.figures.shown());
  }
  Publish();
}

void Pools::Synchronized() {
  if (charged_ == 0) return;
  const Lock lock(mutex_);
  for (auto& [handle, pool] : pools_) {
    if (pool.figures.reserved() == 0) continue;
    Settle(handle, pool);
    if (pool.shared) continue;
    if (std::exchange(pool.trim_again, false)) Trim(handle, pool, 0);
    if (pool.threshold) pool.figures.PretendTrim(*pool.threshold);
  }
  Publish();
}

void Pools::Release(size_t gpu, Bytes amount) {
  const Lock lock(mutex_);
  for (auto& [handle, pool] : pools_) {
    if (pool.gpu != gpu || pool.shared || amount <= 0) continue;
    const Bytes keep = std::max<Bytes>(pool.figures.reserved() - RoundUp(amount, kPoolStep), 0);
    amount -= Trim(handle, pool, keep);
    pool.untrimmable = pool.figures.reserved() > keep ? pool.figures.idle() : 0;
    pool.trim_again = pool.untrimmable >= kPoolStep;
  }
  Publish();
}

}  // namespace gpuslice::shim
