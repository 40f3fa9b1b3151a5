#include "agent/placement/promises.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "agent/memory/slice_size.h"

namespace gpuslice {
namespace {

// The ledger's slices, and then the promised ones, laid out on the GPUs.
class Plan {
 public:
  // With `inherits`, a slice must go where those that it replaces are, as it must if it
  // inherits named buffers. That can't be known before it is made.
  Plan(const Promises& promises, const v1::Ledger& ledger, std::span<const GpuLimits> gpus,
       const Links& links, bool inherits)
      : limits_(gpus), links_(links), inherits_(inherits), claims_(gpus.size()) {
    for (const GpuLimits& gpu : gpus) AddGpu(gpu, promises, ledger);
    for (const v1::SliceSpec& promise : promises) {
      if (!made_.contains(promise.id())) Place(promise);
    }
  }

  // What the promised slices lack on the GPUs where they are nearest to fitting.
  Bytes LackOnGpus() const {
    Bytes lack = 0;
    for (size_t i = 0; i < gpus_.size(); ++i)
      lack += std::max<Bytes>(claims_[i] - gpus_[i].free, 0);
    return lack;
  }

  // What they would lack if they could be split in any way.
  Bytes LackOnNode() const {
    Bytes lack = std::accumulate(claims_.begin(), claims_.end(), unplaced_);
    for (const GpuSpace& gpu : gpus_) lack -= gpu.healthy ? gpu.free : 0;
    return std::max<Bytes>(lack, 0);
  }

 private:
  void AddGpu(const GpuLimits& gpu, const Promises& promises, const v1::Ledger& ledger) {
    Bytes held = 0;
    Bytes sold = 0;
    for (const v1::Ledger::Slice& slice : ledger.slices()) {
      if (std::ranges::count(slice.gpu_uuids(), gpu.uuid) == 0) continue;
      const std::string& id = slice.spec().id();
      const Bytes size = PerGpu(slice.bytes(), slice.gpu_uuids_size());
      const Bytes request = PerGpu(slice.spec().bytes(), slice.gpu_uuids_size());
      const bool promised =
          !slice.ending() && std::ranges::count(promises, id, &v1::SliceSpec::id) > 0;
      held += promised ? std::max(size, request) : size;
      sold += request;
      if (!promised) continue;
      made_.insert(id);
      estates_[id][gpus_.size()] = request;
    }
    const auto saved = std::ranges::find(ledger.gpus(), gpu.uuid, &v1::Ledger::Gpu::uuid);
    gpus_.push_back({.free = std::min(gpu.capacity - held, gpu.for_sale - sold),
                     .capacity = gpu.for_sale,
                     .healthy = saved == ledger.gpus().end() || saved->fault().empty()});
  }

  Demand DemandOf(const v1::SliceSpec& promise, int count) {
    Demand demand{count, PerGpu(promise.bytes(), count), gpus_};
    for (size_t gpu = 0; gpu < limits_.size(); ++gpu)
      demand.gpus[gpu].required = std::ranges::count(promise.gpu_uuids(), limits_[gpu].uuid) > 0;
    for (const std::string& id : promise.replaces()) {
      for (const auto& [gpu, left] : estates_[id]) {
        GpuSpace& space = demand.gpus[gpu];
        space.own += left;
        space.free += left;
        space.has_sibling = true;
        space.required |= inherits_ && made_.contains(id);
      }
    }
    return demand;
  }

  // Where the number of GPUs isn't known, it is the least on which the slice fits.
  int CountGpus(const v1::SliceSpec& promise) {
    const int most = static_cast<int>(gpus_.size());
    if (promise.gpu_count() != 0)
      return static_cast<int>(std::min<int64_t>(promise.gpu_count(), most + 1));
    for (int count = 1; count <= most; ++count) {
      if (PlaceOrExplain(DemandOf(promise, count), claims_, links_, Placement::kBinpack).ok())
        return count;
    }
    return 1;
  }

  void Place(const v1::SliceSpec& promise) {
    const Demand demand = DemandOf(promise, CountGpus(promise));
    const std::vector<int> chosen = AddClaim(demand, links_, claims_);
    if (chosen.empty()) unplaced_ += promise.bytes();
    for (const int gpu : chosen) {
      Bytes needed = demand.each;
      for (const std::string& id : promise.replaces()) {
        const auto left = estates_[id].find(gpu);
        if (left == estates_[id].end()) continue;
        const Bytes taken = std::min(needed, left->second);
        left->second -= taken;
        needed -= taken;
      }
      estates_[promise.id()][gpu] = demand.each;
    }
  }

  const std::span<const GpuLimits> limits_;
  const Links& links_;
  const bool inherits_;
  std::vector<GpuSpace> gpus_;  // `free` is negative where promised memory has been taken.
  std::vector<Bytes> claims_;
  Bytes unplaced_ = 0;  // Of slices that fit no GPUs as they are asked for, which may change.
  std::set<std::string> made_;
  // By slice id and GPU: what a slice that replaces it can still take over.
  std::map<std::string, std::map<size_t, Bytes>> estates_;
};

}  // namespace

absl::Status CheckPromises(Promises promises, const v1::Ledger& before, const v1::Ledger& after,
                           std::span<const GpuLimits> gpus, const Links& links) {
  std::ranges::stable_sort(promises, std::greater(), &v1::SliceSpec::bytes);
  for (const bool inherits : {false, true}) {
    const Plan now(promises, before, gpus, links, inherits);
    const Plan then(promises, after, gpus, links, inherits);
    if (then.LackOnGpus() > now.LackOnGpus() || then.LackOnNode() > now.LackOnNode()) {
      return absl::ResourceExhaustedError(
          "that takes memory which is promised to a pod that is starting or has shrunk");
    }
  }
  return absl::OkStatus();
}

}  // namespace gpuslice
