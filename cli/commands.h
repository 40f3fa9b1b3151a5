#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/bytes.h"
#include "common/files.h"
#include "protos/agent.pb.h"

namespace gpuslice::cli {

struct RunOptions {
  std::optional<fs::path> state_dir;
  std::string simulate;
  std::string name;
  Bytes memory = 0;
  Bytes max_memory = 0;
  unsigned gpus = 1;
  std::string allocator = "auto";
  std::string handle_type = "auto";
  v1::Compute compute;
  bool concurrent = false;
  std::vector<std::string> command;
};

struct StatusOptions {
  std::optional<fs::path> state_dir;
  bool json = false;
  bool watch = false;
};

struct DrainOptions {
  fs::path state_dir;
  bool wait = true;
  absl::Duration timeout = absl::InfiniteDuration();
};

struct DoctorOptions {
  std::optional<fs::path> state_dir;
  std::string simulate;
  std::optional<fs::path> host_root;
  // Paths on the node, which this process sees under `host_root`.
  std::optional<fs::path> driver_root;
  fs::path kubelet_dir = "/var/lib/kubelet";
  fs::path cdi_dir = "/var/run/cdi";
};

// Returns the exit status for `gpuslice run`.
absl::StatusOr<int> Run(const RunOptions& options);

// With no `state_dir` these two reach the node's agent and this user's private ones.
absl::Status Status(const StatusOptions& options);
absl::Status Resize(const std::optional<fs::path>& state_dir, const std::string& name, Bytes size);

absl::Status Drain(const DrainOptions& options);
absl::Status Undrain(const DrainOptions& options);

// Prints a report, and fails if a check does.
absl::Status Doctor(const DoctorOptions& options);

}  // namespace gpuslice::cli
