#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "common/files.h"

namespace gpuslice {

// Names the MPS server of one namespace on one set of GPUs: the UUIDs, a space, and the namespace.
std::string MpsServerName(const std::string& name_space, std::vector<std::string> gpu_uuids);

// Has gpuslice-mps start that server unless it runs, and returns its pipe directory. The server
// stays for as long as anybody has that fd.
absl::StatusOr<UniqueFd> OpenMpsServer(const fs::path& state_dir, const std::string& name);

}  // namespace gpuslice
