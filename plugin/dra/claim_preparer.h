#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "control/promise_file.h"
#include "plugin/container/container_edits.h"
#include "plugin/dra/claim.h"
#include "plugin/slices/context.h"
#include "plugin/slices/quota_book.h"

namespace gpuslice::plugin {

// All that the DRA driver observes and acts on. Each part must outlive its users.
struct DraNode : Context {
  ApiServer& api;
  const CdiSpecs& specs;
  QuotaBook& quotas;
};

// Kubernetes counts no claim's memory against a ResourceQuota, so it is charged here, under this
// key.
inline std::string ChargeKey(const std::string& slice_id) { return slice_id + "-claim"; }

// Makes and ends the slices of ResourceClaims. A repeated call finds the same slice. Thread-safe.
class ClaimPreparer {
 public:
  // Waits until the ClaimReconciler has asked the quotas about that slice, and has given it its
  // annotated size. It takes a few seconds at most.
  using Settle = std::function<void(const std::string& slice_id)>;

  ClaimPreparer(DraNode node, HostPaths paths, const ShimStore& shims, Settle settle)
      : node_(std::move(node)),
        paths_(std::move(paths)),
        shims_(shims),
        settle_(std::move(settle)) {}

  // Makes the slice and its CDI spec, and returns its devices' names. While it can only wait, it
  // calls `pause`, which lets a moment pass and returns whether the kubelet can wait any longer.
  absl::StatusOr<std::vector<std::string>> Prepare(const ClaimName& name, const std::string& uid,
                                                   const std::function<bool()>& pause);
  absl::Status Unprepare(const std::string& uid) const;

  // Returns what the claims that are being prepared ask of the quotas, by ChargeKey.
  Growths Pending() const;
  // Takes all the claims that have no slice, and returns those that a quota has last refused.
  // It forgets the refusals of all others.
  Promises OverQuota(Promises unmade);

 private:
  absl::StatusOr<Pod> FindPod(const Claim& claim) const;
  absl::Status Try(const ClaimName& name, const Claim& claim, Pod& pod);
  absl::Status ChargeQuotas(const Pod& pod, const v1::SliceSpec& spec);

  const DraNode node_;
  const HostPaths paths_;
  const ShimStore& shims_;
  const Settle settle_;
  mutable Mutex mutex_;
  Growths pending_ GPUSLICE_GUARDED_BY(mutex_);
  std::set<std::string> over_quota_ GPUSLICE_GUARDED_BY(mutex_);  // Slice ids.
};

}  // namespace gpuslice::plugin
