#pragma once

#include <string>
#include <string_view>

namespace gpuslice::plugin {

// "gpuslice.io/memory-gib", for the domain "gpuslice.io".
inline std::string ResourceName(const std::string& domain) { return domain + "/memory-gib"; }

std::string NewPodSliceId();
// Is the same whenever the ResourceClaim is prepared.
std::string SliceIdOfClaim(const std::string& claim_uid);
// Tells the slices of pods from those that something else asked the agent for.
bool IsPodSliceId(std::string_view id);

}  // namespace gpuslice::plugin
