#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "agent/placement/placement.h"
#include "control/promise_file.h"

namespace gpuslice {

struct GpuLimits {
  std::string uuid;
  Bytes capacity = 0;
  Bytes for_sale = 0;  // The capacity without the growth reserve.
};

// Refuses a change of the ledger that takes promised memory: what a promised slice needs to be
// made, or to grow back to its request once it has shrunk. Unless a promise names its GPUs,
// memory may be taken wherever every promised slice still finds room.
absl::Status CheckPromises(Promises promises, const v1::Ledger& before, const v1::Ledger& after,
                           std::span<const GpuLimits> gpus, const Links& links);

}  // namespace gpuslice
