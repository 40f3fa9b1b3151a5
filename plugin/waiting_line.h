#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "protos/agent.pb.h"

namespace gpuslice::plugin {

// A container that the kubelet has admitted, and whose slice doesn't fit yet.
struct Waiter {
  v1::SliceSpec spec;    // Its id is the grant's, and its group the pod's UID.
  absl::Status refusal;  // The agent's latest.
  absl::Time since;
};

// The waiters, in the order of their arrival. The agent keeps memory for them, but forgets them
// when it restarts, and the kubelet repeats its calls in no order. Thread-safe.
class WaitingLine {
 public:
  explicit WaitingLine(std::function<absl::Time()> clock) : clock_(std::move(clock)) {}

  // Adds a waiter that has `waited` already. One that is in line keeps its place.
  void Join(const v1::SliceSpec& spec, const absl::Status& refusal,
            absl::Duration waited = absl::ZeroDuration()) {
    const absl::MutexLock lock(&mutex_);
    if (const auto found = std::ranges::find(waiters_, spec.id(), IdOf); found != waiters_.end()) {
      *found = {spec, refusal, found->since};
      return;
    }
    const absl::Time since = clock_() - waited;
    waiters_.insert(std::ranges::upper_bound(waiters_, since, {}, &Waiter::since),
                    {spec, refusal, since});
  }

  void Leave(const std::string& id) {
    const absl::MutexLock lock(&mutex_);
    std::erase_if(waiters_, [&](const Waiter& waiter) { return IdOf(waiter) == id; });
  }

  // Returns why the slice waits; nullopt if it doesn't.
  std::optional<absl::Status> RefusalOf(const std::string& id) const {
    const absl::MutexLock lock(&mutex_);
    const auto found = std::ranges::find(waiters_, id, IdOf);
    return found == waiters_.end() ? std::nullopt : std::optional(found->refusal);
  }

  std::vector<Waiter> Waiters() const {
    const absl::MutexLock lock(&mutex_);
    return waiters_;
  }

 private:
  static const std::string& IdOf(const Waiter& waiter) { return waiter.spec.id(); }

  const std::function<absl::Time()> clock_;
  mutable absl::Mutex mutex_;
  std::vector<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::plugin
