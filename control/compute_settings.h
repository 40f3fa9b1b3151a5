#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "protos/agent.pb.h"

// Reads a slice's compute settings as users write them. Letter case and white space don't matter.
namespace gpuslice {

// Returns the percentage, or 0 for 100%, which is no limit.
absl::StatusOr<uint32_t> ParseComputeLimit(const std::string& text);
absl::StatusOr<v1::ComputePriority> ParseComputePriority(const std::string& text);

}  // namespace gpuslice
