#pragma once

#include "cli/doctor/finding.h"
#include "cli/doctor/machine.h"

namespace gpuslice::cli {

// Checks, from its configuration, that the running container runtime reads CDI specs in `cdi_dir`.
Findings CheckCdi(const Machine& machine, const fs::path& cdi_dir);

}  // namespace gpuslice::cli
