#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "plugin/api_server.h"
#include "plugin/node.h"
#include "plugin/offer.h"
#include "plugin/supply.h"

namespace gpuslice::plugin {

// Sends a pod that has waited too long back to the scheduler, one pod at a time.
//
// The scheduler would put the replacement into the room that the pod leaves, so the offer is first
// lowered until that room is one GiB too small. The waiter's own tokens go first, since nothing
// runs on them. Each further step is no larger than they are, and waits for the node's status to
// show the one before. So the kubelet always has as many free tokens as the scheduler thinks, and
// no pod fails its admission. After the eviction the offer only rises.
class Evictor {
 public:
  Evictor(Node node, ApiServer& api, std::string node_name, const OfferBoard& offers,
          absl::Duration patience);

  // May wait for the API server. Call it again and again, from one thread.
  absl::Status Pass(absl::Time now, const std::stop_token& stop);

  // These two are thread-safe.
  Pressure pressure() const;
  int64_t evictions() const { return evictions_; }

 private:
  struct Victim {
    Pod pod;
    v1::SliceSpec spec;
    int most = Pressure::kNone;  // The offer that has been asked for on its account.
  };

  // Keeps an evicted pod's replacement away until it would fit, or until the time is up.
  struct Hold {
    v1::SliceSpec spec;
    int pod_tokens;
    absl::Time until;
  };

  absl::Status Advance(absl::Time now, const std::vector<Waiter>& waiters,
                       const std::stop_token& stop);
  std::optional<Victim> ChooseVictim(absl::Time now, const std::vector<Waiter>& waiters,
                                     const std::stop_token& stop);
  absl::Status CheckEvictable(const Pod& pod, const Waiter& waiter,
                              const std::stop_token& stop) const;
  void EaseHolds(absl::Time now, const std::vector<Grant>& grants, const v1::Status& status);
  absl::Status PushOut(absl::Time now, Victim& victim, const std::vector<Grant>& grants,
                       const std::stop_token& stop);
  // Counts the tokens of the pods that are neither evicted nor `pod_uid`.
  int CountKept(const std::vector<Grant>& grants, const std::string& pod_uid) const;
  void Spare(absl::Time now, const Victim& victim, const absl::Status& why);
  void Forget(absl::Time now, const std::vector<Waiter>& waiters);

  const Node node_;
  ApiServer& api_;
  const std::string node_name_;
  const OfferBoard& offers_;
  const absl::Duration patience_;

  std::optional<Victim> victim_;
  std::vector<Hold> holds_;
  int held_most_ = Pressure::kNone;
  std::map<std::string, absl::Time> spared_until_;   // By slice id.
  std::map<std::string, absl::Time> first_evicted_;  // By the controller's UID.

  std::atomic<int64_t> evictions_ = 0;
  mutable absl::Mutex mutex_;
  Pressure pressure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::plugin
