#pragma once

#include <string>
#include <vector>

#include "cli/doctor/finding.h"
#include "cli/doctor/machine.h"

namespace gpuslice::cli {

struct GpuFindings {
  Findings driver;
  Findings vmm;
  Findings imex;
};

// What a running agent has found out, which spares loading the driver.
struct AgentsGpus {
  bool drained = false;
  bool simulated = false;
  std::string driver_version;
  fs::path cuda_library;
  std::vector<std::string> warnings;
  std::vector<std::string> names;
};

// None of these makes a CUDA context, or has the driver load a module or make a device node.

// With no `driver_root`, the driver is looked for where the loader would.
GpuFindings CheckGpus(const Machine& machine, const std::optional<fs::path>& driver_root);
GpuFindings CheckAgentsGpus(const Machine& machine, const AgentsGpus& gpus);
GpuFindings CheckSimulatedGpus(const Machine& machine, const std::string& spec);

}  // namespace gpuslice::cli
