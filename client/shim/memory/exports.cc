#include "client/shim/memory/exports.h"

#include <sys/epoll.h>

#include <algorithm>
#include <unordered_set>

namespace gpuslice::shim {
namespace {

// Reading the watch takes time for each entry. With more, a release leaves that to the background.
constexpr size_t kFewEntries = 64;

}  // namespace

void Exports::Count(const Entry& entry, int sign) {
  watched_[entry.gpu] += sign * entry.size;
  wire::StoreWord(connection_.meter().gauges().loans[entry.gpu].exported, watched_[entry.gpu]);
}

bool Exports::Watch(int fd, const export_watch::Export& entry) {
  if (!watch_.valid())
    watch_ = PrivateFd::Open([] { return UniqueFd(epoll_create1(EPOLL_CLOEXEC)); });
  if (!export_watch::Set(watch_.get(), fd, entry)) return false;
  if (!watch_works_) {
    // A sandbox's /proc may list nothing, which must not be taken for closed files.
    const auto listed = export_watch::Read(watch_.get());
    watch_works_ = listed && !listed->empty();
  }
  if (watch_works_) connection_.Watch(watch_.get());
  return watch_works_;
}

bool Exports::Add(int fd, const export_watch::Export& entry, std::vector<Hold> holds) {
  const Lock lock(mutex_);
  if (!Watch(fd, entry)) {
    AddUnwatched();
    return false;
  }
  Entry& kept = entries_[entry.id];
  Count(kept, -1);
  kept = {entry.gpu, RoundUp(entry.size, kPage), std::move(holds)};
  Count(kept, 1);
  count_ = entries_.size();
  return true;
}

void Exports::Release(std::shared_ptr<Charge> charge) {
  if (charge.use_count() > 1 && count_ <= kFewEntries) Refresh();
  if (charge.use_count() > 1) charge->Unlist();
  charge.reset();
}

void Exports::Refresh() {
  if (count_ == 0) return;
  const Lock lock(mutex_);
  const auto listed = export_watch::Read(watch_.get());
  if (!listed) return;
  std::unordered_set<uint32_t> open;
  for (const export_watch::Export& entry : *listed) open.insert(entry.id);
  for (auto at = entries_.begin(); at != entries_.end();) {
    if (open.contains(at->first)) {
      ++at;
      continue;
    }
    // It counts until the agent has the memory, so that the agent tells a sibling to wait.
    at->second.holds.clear();
    Count(at->second, -1);
    at = entries_.erase(at);
  }
  count_ = entries_.size();
}

void Exports::RefreshIfAwaited() {
  if (count_ == 0) return;
  Lock lock(mutex_);
  std::unordered_map<void*, long> shares;
  const bool awaited = std::ranges::any_of(entries_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.holds, [&](const Hold& hold) {
      return ++shares[hold.get()] == hold.use_count();
    });
  });
  lock.unlock();
  if (awaited) Refresh();
}

}  // namespace gpuslice::shim
