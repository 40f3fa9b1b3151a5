#pragma once

#include "cli/doctor/finding.h"
#include "cli/doctor/machine.h"

namespace gpuslice::cli {

struct KubeletFindings {
  bool is_node = false;  // The machine has a kubelet, working or not.
  Findings kubelet;
  Findings plugin;
  Findings rivals;
};

// Another GPU plugin is a failure only if gpuslice `takes_every_gpu`.
KubeletFindings CheckKubelet(const Machine& machine, const fs::path& kubelet_dir,
                             bool takes_every_gpu);

}  // namespace gpuslice::cli
