#pragma once

#include <vector>

#include "common/files.h"

// Looks at files and sockets, and changes none.
namespace gpuslice::cli {

// Returns the entries of `directory` in order; none if it can't be read.
std::vector<fs::path> List(const fs::path& directory);

bool KeeperListens(const fs::path& state_dir);

// Returns how many GPUs have a device node in `dev_dir`.
int CountGpus(const fs::path& dev_dir);

}  // namespace gpuslice::cli
