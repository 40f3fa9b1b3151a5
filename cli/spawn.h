#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gpuslice::cli {

// Starts `command` in a session of its own, with no input, and its output going to `log`.
absl::StatusOr<pid_t> SpawnDetached(const std::vector<std::string>& command, int log);

// Runs one command as if it had been started in this process's place.
class Foreground {
 public:
  // Holds back the signals that it will pass on. Make it before the first thread starts.
  Foreground();

  // Returns the command's exit status, or 128 plus the signal that ended it. Its orphans become
  // this process's children; `reaped` is told of every other child that ends. NotFound and
  // PermissionDenied mean that the command couldn't be executed. `prepare` runs first, in a thread
  // that only starts the command.
  absl::StatusOr<int> Run(const std::vector<std::string>& command,
                          const std::vector<std::string>& environment,
                          const std::function<void()>& prepare,
                          const std::function<void(pid_t, int wait_status)>& reaped);

 private:
  sigset_t held_;
  sigset_t inherited_;
  sigset_t not_ignored_;
};

}  // namespace gpuslice::cli
