#pragma once

#include <vector>

#include "absl/status/status.h"
#include "common/bytes.h"
#include "plugin/grant.h"
#include "plugin/offer.h"
#include "protos/agent.pb.h"

// Turns the agent's memory into tokens.
namespace gpuslice::plugin {

struct Supply {
  int total = 0;  // The whole GiBs of each GPU, without its growth reserve.
  // What is left of them after growth beyond the reserve, and after slices that aren't pods'.
  int sellable = 0;

  bool operator==(const Supply&) const = default;
};

Supply CountSupply(const v1::Status& status);

// Returns the device list. Only free tokens are withdrawn, since the kubelet would subtract one
// that is in use twice, and a token in use stays listed even if the supply has fallen.
Offer PlanOffer(Supply supply, const std::vector<Grant>& grants);

// Refuses to let `slice` grow to `size` with memory that pods hold tokens for. The agent sees such
// memory as free while a pod is starting or shrunk.
absl::Status CheckGrowth(const v1::Status& status, const std::vector<Grant>& grants,
                         const v1::Slice& slice, Bytes size);

}  // namespace gpuslice::plugin
