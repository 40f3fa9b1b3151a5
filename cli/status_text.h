#pragma once

#include <string>

#include "protos/agent.pb.h"

namespace gpuslice::cli {

// Returns what `gpuslice status` prints: each GPU as a bar of its slices, the slices, and the line.
std::string StatusText(const v1::Status& status);

}  // namespace gpuslice::cli
