#include "cli/doctor/host_checks.h"

#include "absl/strings/match.h"

namespace gpuslice::cli {

Findings CheckHost(const Machine& machine, bool is_node) {
  // gVisor gives every machine this date of its kernel's build.
  if (absl::StrContains(machine.Read(machine.Mounted("/proc/version")),
                        "Jan 10 15:06:54 PST 2016")) {
    return {Warn("this is gVisor, whose processes gpuslice can't match with the driver's",
                 "run the agent and its programs on an ordinary kernel")};
  }
  if (is_node && machine.Read(machine.Mounted("/sys/fs/selinux/enforce")).starts_with('1')) {
    return {Warn("SELinux is enforcing, which can keep pods from their slices",
                 "set the chart's selinux.type and selinux.fileType, if you haven't")};
  }
  return {Ok(is_node ? "it isn't gVisor, and SELinux isn't enforcing" : "it isn't gVisor")};
}

}  // namespace gpuslice::cli
