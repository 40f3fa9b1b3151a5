#pragma once

#include <map>
#include <string>

#include "control/promise_file.h"
#include "plugin/dra/claim_preparer.h"

namespace gpuslice::plugin {

// Prepares a claim again if its slice has ended while it has a CDI spec. The kubelet asks only
// once, so the pod's containers could otherwise never start again. Not thread-safe.
class ClaimRestorer {
 public:
  ClaimRestorer(DraNode node, ClaimPreparer& preparer)
      : node_(std::move(node)), preparer_(preparer) {}

  // `unmade` is from ClaimPromises. Does as much as it can, and returns the first error.
  absl::Status Sync(absl::Time now, const Promises& unmade, const std::stop_token& stop);

 private:
  absl::Status Restore(const v1::SliceSpec& spec, const std::stop_token& stop);

  const DraNode node_;
  ClaimPreparer& preparer_;
  std::map<std::string, absl::Time> due_;  // By slice id.
};

}  // namespace gpuslice::plugin
