#include "agent/placement/placement.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/size.h"

namespace gpuslice {
namespace {

constexpr Bytes kUnusable = std::numeric_limits<Bytes>::min();

// Lower is better.
auto Rank(const Demand& demand, const Links& links, const std::vector<int>& chosen,
          Placement placement) {
  const bool spread = placement == Placement::kSpread;
  const Bytes most = std::max({demand.each, demand.target, demand.ceiling});
  bool misses_target = false;
  bool misses_ceiling = false;
  int pcie_pairs = 0;
  int without_sibling = 0;
  int relatives = 0;
  int crowded = 0;
  std::set<int> numa_nodes;
  Bytes free = 0;
  for (int index : chosen) {
    const GpuSpace& gpu = demand.gpus[index];
    for (int other : chosen) pcie_pairs += other != index && links[index][other] == Link::kPcie;
    const Bytes room = gpu.free + gpu.reserve;
    misses_target |= demand.target > demand.each && room < demand.target;
    misses_ceiling |= room < most;
    without_sibling += !gpu.has_sibling;
    relatives += spread ? gpu.relatives : 0;
    crowded += room - gpu.expected_growth < most;
    numa_nodes.insert(gpu.numa_node);
    free += gpu.free;
  }
  return std::tuple(misses_target, pcie_pairs, without_sibling, relatives, misses_ceiling, crowded,
                    numa_nodes.size(), spread ? -free : free);
}

// Returns the largest `each` for which PlanPlacement succeeds; nullopt if there is none.
std::optional<Bytes> LargestShare(const std::vector<GpuSpace>& gpus, const Links& links,
                                  int count) {
  std::set<Bytes, std::greater<>> sizes;
  for (const GpuSpace& gpu : gpus) {
    if (gpu.free != kUnusable) sizes.insert(gpu.free);
  }
  for (Bytes each : sizes) {
    if (PlanPlacement({count, each, gpus}, links)) return each;
  }
  return std::nullopt;
}

// Returns the GPUs as they are to `demand`. Where it fits only behind `claims`, `free` is how near
// it is to that, and can be negative.
std::vector<GpuSpace> Behind(const Demand& demand, std::span<const Bytes> claims) {
  std::vector<GpuSpace> gpus = demand.gpus;
  for (size_t i = 0; i < gpus.size(); ++i) {
    GpuSpace& gpu = gpus[i];
    gpu.free =
        gpu.own >= demand.each ? std::max(gpu.free - claims[i], gpu.own) : gpu.free - claims[i];
    if (!gpu.healthy) gpu.free = kUnusable;
  }
  return gpus;
}

// Returns the GPUs where `demand` is nearest to fitting; none if it could fit on none.
std::vector<int> Nearest(Demand demand, const Links& links) {
  const std::optional<Bytes> most = LargestShare(demand.gpus, links, demand.count);
  if (!most) return {};
  demand.each = std::min(*most, demand.each);
  return PlanPlacement(demand, links).value_or(std::vector<int>());
}

}  // namespace

std::optional<std::vector<int>> PlanPlacement(const Demand& demand, const Links& links,
                                              Placement placement) {
  const std::vector<GpuSpace>& gpus = demand.gpus;
  std::optional<std::vector<int>> best;
  std::vector<int> chosen;
  const auto required = std::ranges::count(gpus, true, &GpuSpace::required);
  const std::function<void(int)> extend = [&](int first) {
    if (std::ssize(chosen) == demand.count) {
      if (std::ranges::count_if(chosen, [&](int gpu) { return gpus[gpu].required; }) < required) {
        return;
      }
      if (!best || Rank(demand, links, chosen, placement) < Rank(demand, links, *best, placement))
        best = chosen;
      return;
    }
    for (int gpu = first; gpu < std::ssize(gpus); ++gpu) {
      auto unreachable = [&](int other) {
        return links[gpu][other] == Link::kNone || links[other][gpu] == Link::kNone;
      };
      if (gpus[gpu].free < demand.each || std::ranges::any_of(chosen, unreachable)) continue;
      chosen.push_back(gpu);
      extend(gpu + 1);
      chosen.pop_back();
    }
  };
  extend(0);
  return best;
}

std::vector<int> AddClaim(const Demand& demand, const Links& links, std::span<Bytes> claims) {
  std::vector<GpuSpace> gpus = Behind(demand, claims);
  for (GpuSpace& gpu : gpus) {
    if (gpu.capacity < demand.each) gpu.free = kUnusable;
  }
  const Demand anywhere{demand.count, demand.each, gpus};
  Demand awaited = anywhere;
  for (GpuSpace& gpu : awaited.gpus) {
    if (!gpu.awaited) gpu.free = kUnusable;
  }
  std::vector<int> chosen = PlanPlacement(anywhere, links).value_or(Nearest(awaited, links));
  if (chosen.empty()) chosen = Nearest(anywhere, links);
  for (int gpu : chosen) claims[gpu] += std::max<Bytes>(demand.each - gpus[gpu].own, 0);
  return chosen;
}

absl::StatusOr<std::vector<int>> PlaceOrExplain(const Demand& demand, std::span<const Bytes> claims,
                                                const Links& links, Placement placement) {
  const int count = demand.count;
  const Bytes each = demand.each;
  const std::vector<GpuSpace> now = Behind(demand, claims);
  if (auto chosen =
          PlanPlacement({count, each, now, demand.target, demand.ceiling}, links, placement))
    return *std::move(chosen);
  std::vector<GpuSpace> empty;
  empty.reserve(now.size());
  for (const GpuSpace& gpu : now) empty.push_back({gpu.capacity});
  const std::optional<Bytes> ever = LargestShare(empty, links, count);
  if (!ever) {
    return absl::OutOfRangeError(absl::StrCat("this node has no ", count,
                                              " GPUs that can all reach each other (it has ",
                                              now.size(), " in all); ask for fewer"));
  }
  const std::string where = count == 1 ? "one GPU" : absl::StrCat(count, " GPUs");
  const std::string wanted = absl::StrCat(FormatSize(each * count), " on ", where);
  if (each > *ever) {
    return absl::OutOfRangeError(absl::StrCat(wanted, " doesn't fit: the most is ",
                                              FormatRoom(*ever * count), "; ask for less",
                                              count < std::ssize(now) ? ", or for more GPUs" : ""));
  }
  const Bytes most = std::max<Bytes>(LargestShare(now, links, count).value_or(0), 0) * count;
  std::string apart;
  if (std::ranges::any_of(now, &GpuSpace::required))
    apart += " where its claim or its inherited named buffers put it";
  if (!std::ranges::all_of(now, &GpuSpace::healthy)) apart += " on the GPUs that are healthy";
  if (std::ranges::any_of(claims, std::identity())) apart += " and not kept for an earlier request";
  return absl::ResourceExhaustedError(
      absl::StrCat(wanted, " doesn't fit now: the most that is free", apart, " is ",
                   FormatRoom(most), "; ask for less, or wait for a slice to end"));
}

}  // namespace gpuslice
