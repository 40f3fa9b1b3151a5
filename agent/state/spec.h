#pragma once

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "protos/agent.pb.h"

namespace gpuslice {

// Checks a request for a slice, and returns it with its defaults filled in.
absl::StatusOr<v1::SliceSpec> CompleteSpec(v1::SliceSpec spec);

// Checks that `bytes` can be the size of a slice on `gpus` GPUs.
absl::Status CheckSize(Bytes bytes, int gpus);

// Checks that `max_bytes` can be a slice's ceiling.
absl::Status CheckCeiling(Bytes max_bytes);
absl::Status CheckCompute(const v1::Compute& compute);

}  // namespace gpuslice
