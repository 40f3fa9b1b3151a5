#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "common/files.h"

namespace gpuslice::mps {

// One nvidia-cuda-mps-control, which starts its server when the first client comes. Not
// thread-safe.
class ControlDaemon {
 public:
  // Makes `dir` for its pipes. With no `driver_root`, the program is on the PATH.
  static absl::StatusOr<std::unique_ptr<ControlDaemon>> Start(
      const fs::path& dir, const std::string& gpu_uuids,
      const std::optional<fs::path>& driver_root);
  ControlDaemon(const ControlDaemon&) = delete;
  // Stops it and its server, and removes the directory.
  ~ControlDaemon();

  // Opens the pipe directory for a client, with a shared lock that lasts as long as the fd.
  // A client `in_pod` gets the root of a mount of its own, from which ".." leads nowhere.
  absl::StatusOr<UniqueFd> OpenForClient(bool in_pod) const;
  bool HasClients() const;
  bool HasEnded();

 private:
  explicit ControlDaemon(fs::path dir) : dir_(std::move(dir)) {}

  fs::path pipes() const { return dir_ / "pipes"; }

  const fs::path dir_;
  pid_t pid_ = 0;
  bool ended_ = false;
};

}  // namespace gpuslice::mps
