#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/match.h"

namespace gpuslice {

// Tells by its name whether a runtime or a RuntimeClass gives pods a kernel of their own, into
// which the agent can't pass fds.
inline bool IsSandboxedRuntime(const std::string& name) {
  return std::ranges::any_of(std::array{"gvisor", "runsc", "kata"},
                             [&](const char* part) { return absl::StrContains(name, part); });
}

}  // namespace gpuslice
