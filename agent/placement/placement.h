#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/hardware/links.h"
#include "base/bytes.h"

namespace gpuslice {

enum class Placement { kBinpack, kSpread };

// One GPU, as it is for one slice.
struct GpuSpace {
  Bytes free = 0;
  int numa_node = -1;
  bool has_sibling = false;  // Another slice of the same group is here.
  bool required = false;     // The slice names this GPU, or inherits memory here.
  Bytes capacity = 0;        // What would be free if there were no other slice.
  Bytes own = 0;             // The part of `free` that it takes over, so that nobody can claim it.
  bool healthy = true;
  bool awaited = false;       // Room is being made for the slice here.
  int relatives = 0;          // Slices of the same family.
  Bytes reserve = 0;          // What growth could have besides `free`.
  Bytes expected_growth = 0;  // What the slices that are here may yet grow by.
};

// A slice that wants `each` bytes on `count` GPUs.
struct Demand {
  int count = 1;
  Bytes each = 0;
  std::vector<GpuSpace> gpus;
  Bytes target = 0;   // On each GPU: what it is about to be resized to,
  Bytes ceiling = 0;  // and what it may grow to.
};

// Returns the indexes of `count` GPUs that all reach each other and each have `each` bytes free,
// and include every required one, or nullopt. It prefers, in this order: room for the target,
// NVLink, siblings, to spread no relatives, room for its own and its neighbours' growth, one NUMA
// node, and the tightest fit, or to spread the loosest.
std::optional<std::vector<int>> PlanPlacement(const Demand& demand, const Links& links,
                                              Placement placement = Placement::kBinpack);

// Adds to `claims`, one for each GPU, what a waiting slice needs: where it fits, or else where room
// is being made for it, or else where it is nearest to fitting.
// Free memory there can only rise while it is claimed, so the slice's turn comes. Returns those
// GPUs; none if it would fit nowhere.
std::vector<int> AddClaim(const Demand& demand, const Links& links, std::span<Bytes> claims);

// Plans on healthy GPUs without what is claimed, or says what would fit: OutOfRange if not even an
// empty node has room, and otherwise ResourceExhausted.
absl::StatusOr<std::vector<int>> PlaceOrExplain(const Demand& demand, std::span<const Bytes> claims,
                                                const Links& links, Placement placement);

}  // namespace gpuslice
