#include "agent/placement.h"

#include <algorithm>
#include <functional>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/size.h"

namespace gpuslice {
namespace {

// Lower is better.
auto Rank(std::span<const GpuSpace> gpus, const Links& links, const std::vector<int>& chosen) {
  int pcie_pairs = 0;
  int strangers = 0;
  std::set<int> numa_nodes;
  Bytes free = 0;
  for (int gpu : chosen) {
    for (int other : chosen) pcie_pairs += other != gpu && links[gpu][other] == Link::kPcie;
    strangers += !gpus[gpu].has_sibling;
    numa_nodes.insert(gpus[gpu].numa_node);
    free += gpus[gpu].free;
  }
  return std::tuple(pcie_pairs, strangers, numa_nodes.size(), free);
}

// Returns the largest `each` for which PlanPlacement succeeds; nullopt if there is none.
std::optional<Bytes> LargestShare(std::span<const GpuSpace> gpus, const Links& links, int count) {
  std::set<Bytes, std::greater<>> sizes;
  for (const GpuSpace& gpu : gpus) sizes.insert(gpu.free);
  for (Bytes each : sizes) {
    if (PlanPlacement(gpus, links, count, each)) return each;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<int>> PlanPlacement(std::span<const GpuSpace> gpus, const Links& links,
                                              int count, Bytes each) {
  std::optional<std::vector<int>> best;
  std::vector<int> chosen;
  const auto required = std::ranges::count(gpus, true, &GpuSpace::required);
  const std::function<void(int)> extend = [&](int first) {
    if (std::ssize(chosen) == count) {
      if (std::ranges::count_if(chosen, [&](int gpu) { return gpus[gpu].required; }) < required) {
        return;
      }
      if (!best || Rank(gpus, links, chosen) < Rank(gpus, links, *best)) best = chosen;
      return;
    }
    for (int gpu = first; gpu < std::ssize(gpus); ++gpu) {
      auto unreachable = [&](int other) {
        return links[gpu][other] == Link::kNone || links[other][gpu] == Link::kNone;
      };
      if (gpus[gpu].free < each || std::ranges::any_of(chosen, unreachable)) continue;
      chosen.push_back(gpu);
      extend(gpu + 1);
      chosen.pop_back();
    }
  };
  extend(0);
  return best;
}

absl::StatusOr<std::vector<int>> PlaceOrExplain(std::span<const GpuSpace> now,
                                                std::span<const GpuSpace> empty, const Links& links,
                                                int count, Bytes each) {
  if (auto chosen = PlanPlacement(now, links, count, each)) return *std::move(chosen);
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
                                              FormatSize(*ever * count), "; ask for less",
                                              count < std::ssize(now) ? ", or for more GPUs" : ""));
  }
  const Bytes most = LargestShare(now, links, count).value_or(0) * count;
  const char* beside = std::ranges::any_of(now, &GpuSpace::required)
                           ? " beside the named buffers that it inherits"
                           : "";
  return absl::ResourceExhaustedError(
      absl::StrCat(wanted, " doesn't fit now: the most that is free", beside, " is ",
                   FormatSize(most), "; ask for less, or wait for a slice to end"));
}

}  // namespace gpuslice
