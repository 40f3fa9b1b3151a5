#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/hardware/device.h"
#include "agent/hardware/links.h"
#include "common/files.h"

namespace gpuslice {

struct HardwareOptions {
  std::optional<fs::path> driver_root;    // Unset: wherever the loader finds the driver.
  std::optional<fs::path> simulator_dir;  // An installed simulated driver, to use instead.
  std::vector<std::string> only_gpus;     // UUIDs or nvidia-smi indexes; empty for all.
  // One of `only_gpus` that is missing may have failed, and must not take the others with it.
  bool may_have_lost_gpus = false;
};

// The loaded driver, and the GPUs that can be sliced.
struct Hardware {
  // Fails, saying what to do, unless at least one GPU can be sliced.
  static absl::StatusOr<std::unique_ptr<Hardware>> Open(const HardwareOptions& options);

  // Returns the numbers of the IMEX channels that exist now, in order.
  absl::StatusOr<std::vector<unsigned>> ImexChannels() const;

  // Whether NVML can reach this GPU now, be it one of `devices` or not.
  bool Answers(const std::string& uuid) const;

  Driver driver;
  Nvml nvml;
  bool simulated = false;
  std::string driver_version;
  fs::path cuda_library;
  fs::path nvml_library;
  std::vector<fs::path> dev_dirs;
  std::vector<std::string> warnings;  // Each is "what is wrong; what to do".
  std::vector<Device> devices;
  Links links;
};

}  // namespace gpuslice
