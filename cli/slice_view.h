#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/slice_mounts.h"
#include "common/files.h"
#include "protos/agent.pb.h"

namespace gpuslice::cli {

// Takes the views of enclosing slices out of this process's mounts and LD_LIBRARY_PATH.
absl::Status LeaveEnclosingSlices();

// Makes a directory of links in which the shim has the driver's names, with the real driver and the
// slice's socket beside it. It lies in the slice's own directory, and ends with it.
absl::StatusOr<View> MakeView(const fs::path& state_dir, const v1::Status& status,
                              const v1::Slice& slice);

// Returns the environment for a command that is to use `view`, of a slice on `gpus` GPUs.
std::vector<std::string> EnvironmentFor(const View& view, int gpus);

}  // namespace gpuslice::cli
