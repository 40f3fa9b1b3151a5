#pragma once

// The parts of a slice's spec that come from its pod.

#include <string>

#include "plugin/slices/context.h"
#include "plugin/slices/slice_user.h"

namespace gpuslice::plugin {

// Returns "namespace/pod/container", with the slice's id as well if another has that name.
std::string NameSlice(const v1::SliceSpec& spec, const v1::Status& status);

// Sets what the pod's annotations and priority decide. After an error `spec` is as it was.
absl::Status FollowPod(const Context& context, const Pod& pod, v1::SliceSpec& spec);

// Returns a warning if the pod's runtime is one under which no slice works.
std::optional<Event> WarnOfSandbox(const Pod& pod, const std::string& container);

// Brings a running slice's compute settings in line with its pod's annotations, and reports those
// that can't be followed.
void FollowCompute(const Context& context, const SliceUser& user, v1::Slice& slice);

}  // namespace gpuslice::plugin
