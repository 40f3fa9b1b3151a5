#pragma once

#include <map>
#include <string>

#include "plugin/dra/claim_preparer.h"
#include "plugin/dra/claim_promises.h"
#include "plugin/dra/growth_notices.h"
#include "plugin/dra/publisher.h"
#include "plugin/slices/event_relay.h"
#include "plugin/slices/resizer.h"

namespace gpuslice::plugin {

// Makes the claims' slices follow their pods, and ends those for which Unprepare never came.
//
// A slice is released only once the API server says that its claim is no longer in use. Not
// thread-safe.
class ClaimReconciler {
 public:
  // With `burst`, growth isn't charged to the quotas.
  ClaimReconciler(DraNode node, fs::path state_file, ClaimPromises& promises, bool burst,
                  GrowthNotices& notices, Publisher& publisher)
      : node_(std::move(node)),
        state_file_(std::move(state_file)),
        burst_(burst),
        notices_(notices),
        publisher_(publisher),
        promises_(promises),
        resizer_(node_, burst ? nullptr : &node_.quotas) {}

  // `pending` is from the ClaimPreparer. Does as much as it can, and returns the first error.
  absl::Status Sync(absl::Time now, Growths pending, const std::stop_token& stop);

 private:
  // About a slice whose first pod has gone. Another pod may have a new claim of the same name.
  struct Doubt {
    absl::Time since;
    std::string checked_for;  // The UID of a pod that is known to have this very claim.
  };

  absl::Status Reconcile(absl::Time now, Growths pending, const std::stop_token& stop);
  absl::Status LoadOnce();
  absl::Status Save();
  absl::Status ReleaseUnused(absl::Time now, const v1::Status& status, const Pods& pods,
                             const std::stop_token& stop);
  absl::Status ReleaseIfUnused(const v1::SliceSpec& spec, const std::stop_token& stop) const;

  const DraNode node_;
  const fs::path state_file_;
  const bool burst_;
  GrowthNotices& notices_;
  Publisher& publisher_;
  ClaimPromises& promises_;
  Resizer resizer_;
  bool out_of_touch_ = true;  // With the agent, whose events may have gone unheard.
  std::map<std::string, AppliedSizes> applied_;
  EventTotals relayed_;
  std::map<std::string, Doubt> doubts_;  // By slice id.
  std::optional<std::string> on_disk_;   // Unset until the file has been read.
};

}  // namespace gpuslice::plugin
