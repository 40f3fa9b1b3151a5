#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "common/files.h"

namespace gpuslice::cli {

// Returns the state directories of this user's private agents, running or not.
absl::StatusOr<std::vector<fs::path>> PrivateStateDirs();

// An agent that `gpuslice run` starts when there is none. It takes memory only for its slices, and
// ends with the last of them.
class PrivateAgent {
 public:
  // With no `state_dir`, it gets a temporary one.
  PrivateAgent(std::optional<fs::path> state_dir, std::string simulate)
      : state_dir_(std::move(state_dir)), simulate_(std::move(simulate)) {}
  PrivateAgent(const PrivateAgent&) = delete;
  // Asks the agent to end. One that still has a slice stays until that ends.
  ~PrivateAgent();

  // Returns once an agent listens, or with the agent's own error.
  absl::Status Start();
  // Starts a gpuslice-mps that ends after the agent, and waits until it listens.
  absl::Status StartMps();
  // Call it for each child that has ended. If that was the agent, it starts another.
  void Reaped(pid_t pid, int wait_status);

  const fs::path& state_dir() const { return *state_dir_; }

 private:
  absl::Status Spawn();
  absl::Status LastWords() const;

  std::optional<fs::path> state_dir_;
  const std::string simulate_;
  bool temporary_ = false;
  UniqueFd log_;
  pid_t pid_ = 0;
};

}  // namespace gpuslice::cli
