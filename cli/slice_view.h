#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files.h"
#include "protos/agent.pb.h"

namespace gpuslice::cli {

// Takes the views of enclosing slices off this process's LD_LIBRARY_PATH.
void LeaveEnclosingSlices();

// Does with links what a pod's mounts do: makes a directory in which the shim has the driver's
// names, with the real driver and the slice's socket beside it. It lies in the slice's own
// directory, and ends with it. Returns the environment for a command that is to use it.
absl::StatusOr<std::vector<std::string>> MakeView(const fs::path& state_dir,
                                                  const v1::Status& status, const v1::Slice& slice);

}  // namespace gpuslice::cli
