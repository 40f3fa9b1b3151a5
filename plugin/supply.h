#pragma once

#include <limits>
#include <set>
#include <string>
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
  // What is left of them after growth beyond the reserve, slices that aren't pods', and the free
  // memory of unhealthy GPUs. During a drain, nothing.
  int sellable = 0;

  bool operator==(const Supply&) const = default;
};

Supply CountSupply(const v1::Status& status);

// What evictions ask of the offer.
struct Pressure {
  static constexpr int kNone = std::numeric_limits<int>::max();

  int most = kNone;               // Tokens to offer.
  std::set<std::string> leaving;  // Grants with no slice, whose tokens are the first to withdraw.

  bool operator==(const Pressure&) const = default;
};

// Returns the device list. A token in use is never withdrawn, since a restarted kubelet could fail
// its pod, and stays listed even if the supply has fallen.
Offer PlanOffer(Supply supply, const std::vector<Grant>& grants, const Pressure& pressure = {});

// Refuses to let `slice` grow to `size` with memory that pods hold tokens for. The agent sees such
// memory as free while a pod is starting or shrunk.
absl::Status CheckGrowth(const v1::Status& status, const std::vector<Grant>& grants,
                         const v1::Slice& slice, Bytes size);

}  // namespace gpuslice::plugin
