#include "client/shim/memory/loan_cache.h"

#include <limits>

#include "client/shim/memory/quick_free.h"
#include "client/shim/support/range_set.h"

namespace gpuslice::shim {

void LoanCache::Count(size_t gpu, Bytes change) {
  connection_.meter().SetUnused(gpu, UsageMeter::kLoans, cached_[gpu] += change);
}

void LoanCache::Put(const Kind& kind, Object object) {
  const Lock lock(mutex_);
  Insert(kind, object);
  Count(kind.gpu, kind.size);
}

void LoanCache::Insert(const Kind& kind, Object object) {
  entries_.emplace(++newest_, Entry{kind, object});
  by_kind_.emplace(kind, newest_);
  if (kind.context == nullptr) {
    handles_.insert(object);
  } else {
    pointers_.emplace(object, kind.size);
    has_pointers_ = true;
  }
}

LoanCache::Entry LoanCache::Extract(Age age) {
  const Entry entry = entries_.extract(age).mapped();
  by_kind_.erase({entry.kind, age});
  if (entry.kind.context == nullptr) {
    handles_.erase(entry.object);
  } else {
    pointers_.erase(entry.object);
  }
  return entry;
}

bool LoanCache::TakeCached(const Kind& kind, Object& object) {
  const Lock lock(mutex_);
  const auto after = by_kind_.upper_bound({kind, std::numeric_limits<Age>::max()});
  if (after == by_kind_.begin() || std::prev(after)->first != kind) return false;
  object = Extract(std::prev(after)->second).object;
  Count(kind.gpu, -kind.size);
  return true;
}

bool LoanCache::MakeBatch(const Kind& kind, const Make& make, Object& object) {
  Lock lock(mutex_);
  const int64_t count = batches_.Next(kind.size, connection_.meter().Room(kind.gpu).value_or(0));
  lock.unlock();
  const Bytes loan = count > 1 ? lender_.BorrowIfIdle(kind.gpu, count * kind.size) : 0;
  if (loan == 0) return false;
  std::vector<Object> made;
  for (Object next = 0; std::ssize(made) < count && make(next) == CUDA_SUCCESS;)
    made.push_back(next);
  // The spares count before the loan closes, so that a sibling is always told to wait for them.
  lock.lock();
  Count(kind.gpu, std::max<Bytes>(std::ssize(made) - 1, 0) * kind.size);
  lock.unlock();
  connection_.Settle(kind.gpu, {.lent = std::ssize(made) * kind.size, .open = -loan});
  if (made.empty()) return false;
  object = made.front();
  lock.lock();
  for (; made.size() > 1; made.pop_back()) Insert(kind, made.back());
  return true;
}

CUresult LoanCache::Get(const Kind& kind, const Make& make, Object& object) {
  if (TakeCached(kind, object) || MakeBatch(kind, make, object)) return CUDA_SUCCESS;
  return lender_.Lend(kind.gpu, {.lent = kind.size}, [&] { return make(object); });
}

bool LoanCache::HasHandle(Object handle) {
  const Lock lock(mutex_);
  return handles_.contains(handle);
}

bool LoanCache::HasAddress(CUdeviceptr address) {
  if (!has_pointers_) return false;
  const Lock lock(mutex_);
  return Covering(pointers_, address, std::identity()) != pointers_.end();
}

bool LoanCache::ChangeCredit(size_t gpu, Bytes lent, Bytes unlisted) {
  constexpr Bytes kMostUnlisted = 16_MiB;
  const Lock lock(mutex_);
  const wire::Loans after{credit_[gpu].lent + lent, credit_[gpu].unlisted + unlisted};
  if (after.lent < 0 || after.lent > kPage || after.unlisted < 0 || after.unlisted > kMostUnlisted)
    return false;
  credit_[gpu] = after;
  Count(gpu, unlisted);
  return true;
}

bool LoanCache::TakeCredit(size_t gpu, const wire::Loans& loans) {
  return ChangeCredit(gpu, -loans.lent, -loans.unlisted);
}

bool LoanCache::PutCredit(size_t gpu, const wire::Loans& loans) {
  return ChangeCredit(gpu, loans.lent, loans.unlisted);
}

void LoanCache::Free(std::span<const Entry> entries) const {
  std::map<CUcontext, std::vector<CUdeviceptr>> pointers;
  for (const auto& [kind, object] : entries) {
    if (kind.context == nullptr) {
      driver_.cuMemRelease(object);
    } else {
      pointers[kind.context].push_back(object);
    }
  }
  for (const auto& [context, addresses] : pointers) FreeWithoutWaiting(driver_, context, addresses);
}

void LoanCache::ReleaseSome(size_t gpu, Bytes amount, bool only_pointers) {
  const Lock releasing(release_mutex_);
  std::vector<Entry> released;
  Bytes lent = 0;
  Lock lock(mutex_);
  const wire::Loans credit = std::exchange(credit_[gpu], {});
  for (auto at = entries_.begin(); at != entries_.end() && lent < amount;) {
    const auto& [age, entry] = *at++;
    if (entry.kind.gpu == gpu && (!only_pointers || entry.kind.context != nullptr))
      lent += released.emplace_back(Extract(age)).kind.size;
  }
  if (lent == 0 && credit == wire::Loans{}) return;
  if (lent > 0) batches_.Reset();
  const UsageMeter::Returning returning(connection_.meter());
  lock.unlock();
  // In parts, so that the agent sees a long answer making progress.
  constexpr size_t kPart = 1024;
  std::span<const Entry> rest = released;
  for (wire::Loans repaid = credit; !rest.empty() || repaid != wire::Loans{}; repaid = {}) {
    const std::span<const Entry> part = rest.first(std::min(rest.size(), kPart));
    rest = rest.subspan(part.size());
    Free(part);
    Bytes size = 0;
    for (const Entry& entry : part) size += entry.kind.size;
    connection_.Settle(gpu, {.lent = -size - repaid.lent, .unlisted = -repaid.unlisted});
    const Lock counting(mutex_);
    Count(gpu, -size - repaid.unlisted);
  }
}

void LoanCache::Release(size_t gpu, Bytes amount) { ReleaseSome(gpu, amount, false); }

void LoanCache::ReleasePointers(size_t gpu) {
  if (has_pointers_) ReleaseSome(gpu, kMaxBytes, true);
}

}  // namespace gpuslice::shim
