#include "agent/node/placer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {
namespace {

absl::Status CheckInheritance(const v1::SliceSpec& spec, const ReplacedByCard& replaced) {
  const Bytes each = PerGpu(spec.bytes(), spec.gpu_count());
  uint32_t gpus = 0;
  for (const auto& [card, inherited] : replaced) {
    gpus += inherited.leased > 0 ? 1 : 0;
    if (inherited.leased <= each) continue;
    return absl::OutOfRangeError(absl::StrCat(
        "the named buffers that the slice inherits take ", FormatSize(inherited.leased), " on ",
        card->uuid(), ", where it would have ", FormatSize(each), "; ask for more"));
  }
  if (gpus <= spec.gpu_count()) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("the named buffers that the slice inherits are on ",
                                            gpus, " GPUs; ask for that many"));
}

Placement PlacementOf(const v1::SliceSpec& spec, Placement usual) {
  const v1::Placement asked = spec.preferences().placement();
  if (asked == v1::PLACEMENT_BINPACK) return Placement::kBinpack;
  return asked == v1::PLACEMENT_SPREAD ? Placement::kSpread : usual;
}

// What a slice may yet grow by on each of its GPUs.
Bytes ExpectedGrowth(const v1::Ledger::Slice& slice) {
  const v1::SliceSpec& spec = slice.spec();
  const Bytes target = slice.bytes() == spec.bytes() ? spec.preferences().target_bytes() : 0;
  return std::max<Bytes>(std::max(target, spec.max_bytes()) - slice.bytes(), 0) /
         slice.gpu_uuids_size();
}

}  // namespace

Placer::Placer(const GpuSet& gpus, const SliceTable& slices, const Ledger& ledger, const Host& host,
               Placement usual)
    : gpus_(gpus), slices_(slices), ledger_(ledger), usual_(usual), line_([&host] {
        return absl::UnixEpoch() + absl::FromChrono(host.Now().time_since_epoch());
      }) {}

ReplacedByCard Placer::ReplacedMemoryOf(const v1::SliceSpec& spec) const {
  ReplacedByCard replaced;
  for (const auto& old : slices_.ReplacedBy(spec).value_or(SliceEntries()))
    old->slice->AddReplacedMemory(replaced);
  return replaced;
}

Demand Placer::DemandOf(const v1::SliceSpec& spec, ReplacedByCard replaced) const {
  std::set<const Card*> with_siblings;
  for (const auto& entry : slices_.All()) {
    if (AreSiblings(spec, entry->spec()))
      with_siblings.insert(entry->cards.begin(), entry->cards.end());
  }
  Demand demand{static_cast<int>(spec.gpu_count()), PerGpu(spec.bytes(), spec.gpu_count())};
  for (size_t i = 0; i < gpus_.cards().size(); ++i) {
    const Card& card = *gpus_.cards()[i];
    const ReplacedMemory& inherited = replaced[&card];
    demand.gpus.push_back(
        {.free = card.ForSale(inherited.size, inherited.sold),
         .numa_node = card.device().info().numa_node,
         .has_sibling = with_siblings.contains(&card),
         .required = inherited.leased > 0 || std::ranges::count(spec.gpu_uuids(), card.uuid()) > 0,
         .capacity = card.ForSaleIfEmpty(),
         .own = card.ForSale(inherited.size, inherited.sold) - card.ForSale(0, 0),
         .healthy = gpus_.HealthOf(i).fault.empty(),
         .awaited = std::ranges::count(spec.standing().awaited_gpu_uuids(), card.uuid()) > 0});
  }
  return demand;
}

void Placer::AddPreferences(const v1::SliceSpec& spec, Demand& demand) const {
  const v1::Preferences& wanted = spec.preferences();
  demand.target = PerGpu(wanted.target_bytes(), demand.count);
  demand.ceiling = PerGpu(std::max(wanted.ceiling_bytes(), spec.max_bytes()), demand.count);
  const v1::Ledger ledger = ledger_.Read();
  for (size_t i = 0; i < gpus_.cards().size(); ++i) {
    const Card& card = *gpus_.cards()[i];
    GpuSpace& gpu = demand.gpus[i];
    gpu.reserve = std::max<Bytes>(card.capacity() - card.reserved() - card.ForSale(0, 0), 0);
    for (const v1::Ledger::Slice& other : ledger.slices()) {
      if (other.ending() || std::ranges::count(other.gpu_uuids(), card.uuid()) == 0 ||
          Replaces(spec, other.spec().id()))
        continue;
      gpu.expected_growth += ExpectedGrowth(other);
      gpu.relatives += !wanted.family().empty() && !AreSiblings(spec, other.spec()) &&
                       other.spec().preferences().family() == wanted.family();
    }
  }
}

std::vector<Bytes> Placer::ClaimsAhead(const v1::SliceSpec& spec) const {
  std::vector<Bytes> claims(gpus_.cards().size());
  for (const Waiter& waiter : line_.Waiters()) {
    if (waiter.spec.id() == spec.id() || (spec.wait() && Outranks(spec, waiter.spec))) break;
    AddClaim(DemandOf(waiter.spec, ReplacedMemoryOf(waiter.spec)), gpus_.hardware().links, claims);
  }
  return claims;
}

void Placer::DescribeLine(v1::Status& status) const {
  std::vector<Bytes> claims(gpus_.cards().size());
  for (const Waiter& waiter : line_.Waiters()) {
    v1::WaitingSlice& waiting = *status.add_waiting();
    *waiting.mutable_spec() = waiter.spec;
    waiting.set_seconds(absl::ToDoubleSeconds(line_.Now() - waiter.since));
    const Demand demand = DemandOf(waiter.spec, ReplacedMemoryOf(waiter.spec));
    for (const int gpu : AddClaim(demand, gpus_.hardware().links, claims))
      waiting.add_gpu_uuids(gpus_.cards()[gpu]->uuid());
    for (size_t i = 0; i < gpus_.cards().size(); ++i) {
      if (demand.gpus[i].required) waiting.add_required_gpu_uuids(gpus_.cards()[i]->uuid());
    }
  }
}

void Placer::UpdateClaims() {
  // The plugin asks again for its waiters every few seconds.
  line_.Expire(absl::Seconds(90));
  const std::vector<Bytes> claims = ClaimsAhead({});
  for (size_t i = 0; i < gpus_.cards().size(); ++i) gpus_.cards()[i]->set_claimed(claims[i]);
}

absl::StatusOr<std::vector<Card*>> Placer::Place(const v1::SliceSpec& spec,
                                                 const ReplacedByCard& replaced) const {
  RETURN_IF_ERROR(CheckInheritance(spec, replaced));
  for (const std::string& uuid : spec.gpu_uuids()) {
    if (std::ranges::count(gpus_.cards(), uuid, &Card::uuid) == 0)
      return absl::OutOfRangeError(absl::StrCat("the node has no GPU ", Quote(uuid)));
  }
  Demand demand = DemandOf(spec, replaced);
  AddPreferences(spec, demand);
  ASSIGN_OR_RETURN(
      const std::vector<int> chosen,
      PlaceOrExplain(demand, ClaimsAhead(spec), gpus_.hardware().links, PlacementOf(spec, usual_)));
  std::vector<Card*> cards;
  cards.reserve(chosen.size());
  for (int index : chosen) cards.push_back(gpus_.cards()[index].get());
  return cards;
}

}  // namespace gpuslice
