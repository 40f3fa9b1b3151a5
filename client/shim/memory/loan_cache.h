#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "client/shim/agent/batch_policy.h"
#include "client/shim/agent/lender.h"

namespace gpuslice::shim {

// Keeps what the driver has allocated and the program has freed, for the next request of the same
// kind: VMM handles, and large cuMemAlloc pointers. They stay lent to the process, and count as
// free. Thread-safe.
class LoanCache {
 public:
  struct Kind {
    auto operator<=>(const Kind&) const = default;

    size_t gpu = 0;
    Bytes size = 0;
    CUcontext context = nullptr;           // A pointer's. Null for a handle.
    std::array<uint64_t, 4> properties{};  // A handle's CUmemAllocationProp.
  };
  using Object = unsigned long long;  // A CUdeviceptr or a CUmemGenericAllocationHandle.
  using Make = std::function<CUresult(Object& made)>;

  LoanCache(const Driver& driver, Connection& connection, Lender& lender)
      : driver_(driver), connection_(connection), lender_(lender) {}

  // Returns a cached object, or one of a batch that it makes under one loan. The caller then owes
  // the slice its size, until it repays that or calls Put.
  CUresult Get(const Kind& kind, const Make& make, Object& object);
  // Nothing may still be using it.
  void Put(const Kind& kind, Object object);

  bool HasHandle(Object handle);
  // Whether `address` is anywhere in a cached pointer's memory.
  bool HasAddress(CUdeviceptr address);

  // Of managed memory, which carries advice, and of a page that small pointers have shared, only
  // the loan is kept, as credit. That memory is anybody's meanwhile, so there is little of it, and
  // not for long. These two return whether they have moved the debt.
  bool TakeCredit(size_t gpu, const wire::Loans& loans);
  bool PutCredit(size_t gpu, const wire::Loans& loans);
  void RepayCredit(size_t gpu) { Release(gpu, 0); }

  // Repays the credit, and frees the oldest objects until they make `amount`.
  void Release(size_t gpu, Bytes amount);
  // Frees the pointers on a GPU. Call it before one of its contexts may end.
  void ReleasePointers(size_t gpu);

 private:
  using Age = uint64_t;
  struct Entry {
    Kind kind;
    Object object;
  };

  bool TakeCached(const Kind& kind, Object& object);
  bool MakeBatch(const Kind& kind, const Make& make, Object& object);
  // Neither of these counts it.
  void Insert(const Kind& kind, Object object) GPUSLICE_REQUIRES(mutex_);
  Entry Extract(Age age) GPUSLICE_REQUIRES(mutex_);
  bool ChangeCredit(size_t gpu, Bytes lent, Bytes unlisted);
  void ReleaseSome(size_t gpu, Bytes amount, bool only_pointers);
  void Free(std::span<const Entry> entries) const;
  void Count(size_t gpu, Bytes change) GPUSLICE_REQUIRES(mutex_);

  const Driver& driver_;
  Connection& connection_;
  Lender& lender_;

  Mutex release_mutex_;  // Held while objects are freed, so that their context lasts.
  Mutex mutex_ GPUSLICE_ACQUIRED_AFTER(release_mutex_);
  std::map<Age, Entry> entries_ GPUSLICE_GUARDED_BY(mutex_);
  std::set<std::pair<Kind, Age>> by_kind_ GPUSLICE_GUARDED_BY(mutex_);
  std::set<Object> handles_ GPUSLICE_GUARDED_BY(mutex_);
  std::map<CUdeviceptr, Bytes> pointers_ GPUSLICE_GUARDED_BY(mutex_);
  Age newest_ GPUSLICE_GUARDED_BY(mutex_) = 0;
  // Only the unlisted part counts as cached. NVML shows the agent that the rest is free.
  wire::Loans credit_[wire::kMaxGpus] GPUSLICE_GUARDED_BY(mutex_) = {};
  Bytes cached_[wire::kMaxGpus] GPUSLICE_GUARDED_BY(mutex_) = {};  // Until the agent has it back.
  // The driver has this much cleared memory at hand in the headroom.
  BatchPolicy batches_ GPUSLICE_GUARDED_BY(mutex_){256_MiB};
  std::atomic<bool> has_pointers_ = false;  // It has had some.
};

}  // namespace gpuslice::shim
