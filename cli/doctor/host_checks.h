#pragma once

#include "cli/doctor/finding.h"
#include "cli/doctor/machine.h"

namespace gpuslice::cli {

// Looks for a kernel or a security module that gpuslice doesn't work with as it is.
Findings CheckHost(const Machine& machine, bool is_node);

}  // namespace gpuslice::cli
