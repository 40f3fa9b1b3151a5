#include "plugin/supply.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/size.h"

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
  std::map<std::string, Bytes> grown, foreign;  // By GPU.
  for (const v1::Slice& slice : status.slices()) {
    const Bytes growth = std::max<Bytes>(slice.bytes() - slice.spec().bytes(), 0);
    for (const v1::Share& share : slice.shares()) {
      grown[share.gpu_uuid()] += growth / slice.shares_size();
      if (!IsGrantId(slice.spec().id())) {
        foreign[share.gpu_uuid()] += (slice.bytes() - growth) / slice.shares_size();
      }
    }
  }
  Supply supply;
  for (const v1::Gpu& gpu : status.gpus()) {
    supply.total += WholeGib(gpu.capacity_bytes() - gpu.growth_reserve_bytes());
    supply.sellable += WholeGib(gpu.capacity_bytes() - foreign[gpu.uuid()] -
                                std::max(gpu.growth_reserve_bytes(), grown[gpu.uuid()]));
  }
  return supply;
}

Offer PlanOffer(Supply supply, const std::vector<Grant>& grants) {
  Offer offer;
  for (const Grant& grant : grants) {
    for (const std::string& token : grant.tokens) offer[token] = true;
  }
  int free = supply.sellable - static_cast<int>(offer.size());
  for (int i = 0; i < supply.total; ++i) {
    if (offer.emplace(absl::StrCat("gib-", i), free > 0).second) --free;
  }
  return offer;
}

absl::Status CheckGrowth(const v1::Status& status, const std::vector<Grant>& grants,
                         const v1::Slice& slice, Bytes size) {
  v1::Status after = status;
  for (v1::Slice& other : *after.mutable_slices()) {
    if (other.spec().id() == slice.spec().id()) other.set_bytes(size);
  }
  const int sellable = CountSupply(status).sellable;
  const int needed = sellable - CountSupply(after).sellable;
  const int unsold = std::max(sellable - CountSold(grants), 0);
  if (needed <= unsold) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot grow to ", FormatSize(size), ": that takes ", needed,
                   " GiB of the node's memory, and all but ", unsold, " GiB is promised to pods"));
}

}  // namespace gpuslice::plugin
