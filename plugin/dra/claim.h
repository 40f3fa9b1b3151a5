#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "plugin/kube/api_server.h"
#include "protos/agent.pb.h"

namespace gpuslice::plugin {

struct ClaimName {
  std::string name_space;
  std::string name;
};

// What the scheduler has given a ResourceClaim of one driver's devices.
struct Claim {
  std::string uid;  // Empty if there is no such claim.
  std::vector<std::string> pod_uids;
  std::set<std::string> requests;
  std::map<std::string, Bytes> memory;  // By device. 0 if the scheduler has booked no amount.
};

absl::StatusOr<Claim> ReadClaim(ApiServer& api, const ClaimName& name, const std::string& driver,
                                const std::stop_token& stop);

// Returns the id, the size and the GPUs of its slice.
v1::SliceSpec SpecOf(const Claim& claim);

}  // namespace gpuslice::plugin
