#pragma once

#include <map>
#include <vector>

#include "absl/status/status.h"
#include "common/files.h"

namespace gpuslice::cli {

// A directory in which the shim has the driver's names.
struct View {
  fs::path dir;
  std::map<fs::path, fs::path> links;  // Each link's path in `dir`, and its target.
};

// Does what a pod's mounts do, in a mount namespace for this thread and its children: the shim
// covers every copy of the driver, so a program gets it however it looks. PermissionDenied means
// that this user can't have such a namespace. The view works after any failure.
absl::Status MountView(const View& view);

// Undoes the mounts of an enclosing slice for this process. Call it before the first thread starts.
absl::Status UnmountEnclosingView();

}  // namespace gpuslice::cli
