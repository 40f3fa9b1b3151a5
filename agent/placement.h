#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/bytes.h"

namespace gpuslice {

// How one GPU reaches another's memory, worst first.
enum class Link { kNone, kPcie, kNvlink };
using Links = std::vector<std::vector<Link>>;

struct GpuSpace {
  Bytes free = 0;
  int numa_node = -1;
  bool has_sibling = false;  // Another slice of the same group is here.
  bool required = false;     // The slice inherits memory here.
};

// Returns the indexes of `count` GPUs that all reach each other and each have `each` bytes free,
// and include every required one, or nullopt. It prefers NVLink, then siblings, then one NUMA node,
// then the tightest fit.
std::optional<std::vector<int>> PlanPlacement(std::span<const GpuSpace> gpus, const Links& links,
                                              int count, Bytes each);

// Plans on `now`, or says what would fit: OutOfRange if not even `empty` has room, and otherwise
// ResourceExhausted.
absl::StatusOr<std::vector<int>> PlaceOrExplain(std::span<const GpuSpace> now,
                                                std::span<const GpuSpace> empty, const Links& links,
                                                int count, Bytes each);

}  // namespace gpuslice
