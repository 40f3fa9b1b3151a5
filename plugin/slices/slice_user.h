#pragma once

#include <optional>
#include <string>

#include "plugin/kube/pod.h"
#include "protos/agent.pb.h"

namespace gpuslice::plugin {

struct SliceUser {
  const Pod* pod;
  std::string container;
};

// Returns the name of the pod's container that has the slice, or nullopt if the pod doesn't have
// it.
std::optional<std::string> ContainerWith(const v1::SliceSpec& spec, const std::string& pod_uid,
                                         const Pod& pod);

// Returns the pod whose annotations the slice follows, and that gets its Events. Of the pods that
// share a claim, that is the oldest that hasn't ended.
std::optional<SliceUser> FindUser(const v1::SliceSpec& spec, const Pods& pods);

// Returns that pod, or null if it has finished. It then stays in the API server, but its claim
// doesn't stay allocated.
const Pod* FindHolder(const v1::SliceSpec& spec, const Pods& pods);

}  // namespace gpuslice::plugin
