#pragma once

#include <stdexcept>

#include "sim/install.h"
#include "tests/conformance/helpers.h"
#include "tests/conformance/peer.h"
#include "tests/temp_dir.h"

namespace gpuslice::conformance {

// A new simulated machine, with its own copy of the libraries loaded into this process.
struct TestMachine {
  explicit TestMachine(std::string_view spec) : d(Installed(spec)), control(dir.path()) {}

  const std::filesystem::path& Installed(std::string_view spec) const {
    const std::string error = sim::Install(dir.path(), spec, GPUSLICE_SIM_DIR);
    if (!error.empty()) throw std::runtime_error(error);
    return dir.path();
  }

  TempDir dir;
  Driver d;
  sim::Control control;
};

}  // namespace gpuslice::conformance
