#include "plugin/deviceplugin/supply.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "control/agent.h"

namespace gpuslice::plugin {
namespace {

int WholeGib(Bytes size) { return static_cast<int>(std::max<Bytes>(size, 0) / 1_GiB); }

// A pod's containers pass tokens on, but two pods with the same token are both owed its memory.
int CountSold(const std::vector<Grant>& grants) {
  std::set<std::pair<std::string, std::string>> sold;
  for (const Grant& grant : grants) {
    for (const std::string& token : grant.tokens) sold.emplace(grant.pod_uid, token);
  }
  return static_cast<int>(sold.size());
}

}  // namespace

Supply CountSupply(const v1::Status& status) {
  std::map<std::string, Bytes> grown, foreign, requested;  // By GPU.
  for (const v1::Slice& slice : status.slices()) {
    const Bytes growth = std::max<Bytes>(slice.bytes() - slice.spec().bytes(), 0);
    for (const v1::Share& share : slice.shares()) {
      grown[share.gpu_uuid()] += growth / slice.shares_size();
      if (!IsPodSliceId(slice.spec().id()) || !slice.spec().tenant().claim().empty()) {
        foreign[share.gpu_uuid()] += (slice.bytes() - growth) / slice.shares_size();
      } else if (!slice.ending()) {
        requested[share.gpu_uuid()] += slice.spec().bytes() / slice.shares_size();
      }
    }
  }
  Supply supply;
  for (const v1::Gpu& gpu : status.gpus()) {
    supply.total += WholeGib(ForSale(gpu));
    const Bytes sellable = gpu.capacity_bytes() - foreign[gpu.uuid()] -
                           std::max(gpu.growth_reserve_bytes(), grown[gpu.uuid()]);
    // The pods on an unhealthy GPU keep their tokens, which mustn't come out of the other GPUs'.
    supply.sellable +=
        WholeGib(gpu.fault().empty() ? sellable : std::min(sellable, requested[gpu.uuid()]));
  }
  if (status.drain() != v1::DRAIN_OFF) supply.sellable = 0;
  return supply;
}

Offer PlanOffer(int total, const std::vector<Grant>& grants) {
  Offer offer;
  for (const Grant& grant : grants) offer.insert(grant.tokens.begin(), grant.tokens.end());
  for (int i = 0; std::ssize(offer) < total; ++i) offer.insert(absl::StrCat("gib-", i));
  return offer;
}

absl::Status CheckGrowth(const v1::Status& status, const std::vector<Grant>& grants,
                         const v1::Slice& slice, Bytes size) {
  v1::Status after = status;
  after.clear_drain();
  const int sellable = CountSupply(after).sellable;
  for (v1::Slice& other : *after.mutable_slices()) {
    if (other.spec().id() == slice.spec().id()) other.set_bytes(size);
  }
  const int needed = sellable - CountSupply(after).sellable;
  const int unsold = std::max(sellable - CountSold(grants), 0);
  if (needed <= unsold) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot grow to ", FormatSize(size), ": that takes ", needed,
                   " GiB of the node's memory, and all but ", unsold, " GiB is promised to pods"));
}

}  // namespace gpuslice::plugin
