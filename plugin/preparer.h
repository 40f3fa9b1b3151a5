#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "plugin/container_edits.h"
#include "plugin/identity.h"
#include "plugin/node.h"
#include "plugin/shim_store.h"

namespace gpuslice::plugin {

// Does the work of PreStartContainer: makes the container's slice and writes its CDI spec. It
// keeps no state, so a repeated call finds the same slice. Thread-safe.
class Preparer {
 public:
  // `reconcile` returns after a pass of the Reconciler. `sleep` paces the wait for ending slices.
  Preparer(Node node, HostPaths paths, const ShimStore& shims, std::function<void()> reconcile,
           std::function<void(absl::Duration)> sleep);

  // An error keeps the container from starting, and the kubelet tries again.
  absl::Status Prepare(const Tokens& tokens) const;

 private:
  absl::Status PreparePod(const std::string& uid, const std::vector<Grant>& grants,
                          const Tokens& tokens) const;
  absl::StatusOr<Pod> DescribePod(const std::string& uid, const std::vector<Grant>& grants,
                                  bool has_slice) const;
  absl::Status PrepareSlice(const Pod& pod, const Start& start, const v1::Status& status) const;
  absl::StatusOr<v1::Slice> MakeSlice(const Pod& pod, const Start& start) const;

  const Node node_;
  const HostPaths paths_;
  const ShimStore& shims_;
  const std::function<void()> reconcile_;
  const std::function<void(absl::Duration)> sleep_;
};

}  // namespace gpuslice::plugin
