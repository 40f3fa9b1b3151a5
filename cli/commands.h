#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/bytes.h"
#include "common/files.h"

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
  std::vector<std::string> command;
};

// Returns the exit status for `gpuslice run`.
absl::StatusOr<int> Run(const RunOptions& options);

// With no `state_dir` these two reach the node's agent and this user's private ones.
absl::Status Status(const std::optional<fs::path>& state_dir, bool json);
absl::Status Resize(const std::optional<fs::path>& state_dir, const std::string& name, Bytes size);

}  // namespace gpuslice::cli
