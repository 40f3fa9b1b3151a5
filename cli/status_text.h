#pragma once

#include <string>

#include "protos/agent.pb.h"

namespace gpuslice::cli {

// Returns what `gpuslice status` prints: each GPU as a bar of its slices, the slices, and the line.
std::string StatusText(const v1::Status& status);

// Whether the agent knows the GPU only from its ledger, and so has neither its name nor its minor.
inline bool IsLost(const v1::Gpu& gpu) { return gpu.total_bytes() == 0; }

}  // namespace gpuslice::cli
