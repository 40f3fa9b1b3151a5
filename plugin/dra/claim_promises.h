#pragma once

#include <map>
#include <string>

#include "control/promise_file.h"
#include "plugin/dra/claim_preparer.h"

namespace gpuslice::plugin {

// Keeps growth out of the memory of claims whose slices have yet to be made, or have shrunk. Only
// one thread may call Update.
class ClaimPromises {
 public:
  ClaimPromises(DraNode node, PromiseFile file) : node_(std::move(node)), file_(std::move(file)) {}

  absl::Status Update(const v1::Status& status, const std::stop_token& stop);
  // Returns the claims of the node's pods that had no slice at the last update.
  Promises Unmade() const;

 private:
  const DraNode node_;
  const PromiseFile file_;
  // Those that have been read, by pod UID and name. A pod's allocation never changes.
  std::map<std::pair<std::string, std::string>, Claim> claims_;
  mutable Mutex mutex_;
  Promises unmade_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::plugin
