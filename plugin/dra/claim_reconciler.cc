#include "plugin/dra/claim_reconciler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/dra/devices.h"
#include "plugin/kube/json_text.h"
#include "plugin/slices/saved_json.h"

namespace gpuslice::plugin {
namespace {

constexpr int kStateVersion = 1;
// Until the kubelet has unprepared a claim, it gives it to further pods without asking again.
constexpr absl::Duration kUnpreparePatience = absl::Seconds(30);

bool HasRoom(const v1::Status& status, const v1::Slice& slice, Bytes size) {
  return std::ranges::none_of(status.gpus(), [&](const v1::Gpu& gpu) {
    return std::ranges::count(slice.shares(), gpu.uuid(), &v1::Share::gpu_uuid) > 0 &&
           gpu.capacity_bytes() - gpu.reserved_bytes() <
               (size - slice.bytes()) / slice.shares_size();
  });
}

}  // namespace

absl::Status ClaimReconciler::LoadOnce() {
  if (on_disk_) return absl::OkStatus();
  const absl::StatusOr<std::string> text = ReadFile(state_file_);
  if (!text.ok() && !absl::IsNotFound(text.status())) return text.status();
  on_disk_ = text.value_or("");
  try {
    const Json state = text.ok() ? ParseJson(*text) : Json::object();
    if (state.value("version", 0) != kStateVersion) return absl::OkStatus();
    state.at("applied").get_to(applied_);
    state.at("relayed").get_to(relayed_);
  } catch (const Json::exception&) {
    spdlog::warn("{} is damaged; starting without it", state_file_.string());
  }
  return absl::OkStatus();
}

absl::Status ClaimReconciler::Save() {
  const std::string text =
      JsonText({{"version", kStateVersion}, {"applied", applied_}, {"relayed", relayed_}});
  if (text != on_disk_) RETURN_IF_ERROR(ReplaceFile(state_file_, text, 0600));
  on_disk_ = text;
  return absl::OkStatus();
}

absl::Status ClaimReconciler::ReleaseIfUnused(const v1::SliceSpec& spec,
                                              const std::stop_token& stop) const {
  const v1::Tenant& tenant = spec.tenant();
  // A slice without a claim is from the time of the device plugin, and ends with its pod.
  if (!tenant.claim().empty()) {
    ASSIGN_OR_RETURN(const Claim claim, ReadClaim(node_.api, {tenant.namespace_(), tenant.claim()},
                                                  node_.domain, stop));
    auto has_gpu = [&](const std::string& uuid) { return claim.memory.contains(DeviceName(uuid)); };
    if (SliceIdOfClaim(claim.uid) == spec.id() && std::ranges::all_of(spec.gpu_uuids(), has_gpu))
      return absl::OkStatus();
  }
  node_.specs.Remove(spec.id());
  RETURN_IF_ERROR(node_.agent.ReleaseSlice(spec.id()));
  spdlog::info("released slice {} of {}", spec.id(), Quote(spec.name()));
  return absl::OkStatus();
}

absl::Status ClaimReconciler::Sync(absl::Time now, Growths pending, const std::stop_token& stop) {
  RETURN_IF_ERROR(LoadOnce());
  // A pod is known before its slice is made, and that before its spec. They are read in the other
  // order, so whatever is missing has ended, and is not just too new.
  ASSIGN_OR_RETURN(const std::vector<std::string> specs, node_.specs.List());
  const bool was_out_of_touch = std::exchange(out_of_touch_, true);
  ASSIGN_OR_RETURN(v1::Status status, node_.agent.GetStatus());
  out_of_touch_ = false;
  if (was_out_of_touch) RelayMissedEvents(node_, relayed_, status);
  relayed_ = ReadEventTotals(status);
  const std::optional<Pods> pods = node_.pods->All();
  if (!pods) return absl::UnavailableError("the API server has yet to list the node's pods");

  for (const std::string& id : specs) {
    if (FindLiveSlice(status, id) == nullptr) node_.specs.Remove(id);
  }
  absl::Status result;
  Growths claims;
  std::map<std::string, absl::Time> without_pod;
  for (const v1::Slice& slice : status.slices()) {
    const v1::SliceSpec& spec = slice.spec();
    if (!IsPodSliceId(spec.id()) || slice.ending()) continue;
    const std::optional<SliceUser> user = FindUser(spec, *pods);
    // A pod that has finished stays in the API server, but its claim doesn't stay allocated.
    if (!user || user->pod->finished) {
      const absl::Time since = without_pod[spec.id()] =
          without_pod_since_.try_emplace(spec.id(), now).first->second;
      if (now - since >= kUnpreparePatience) result.Update(ReleaseIfUnused(spec, stop));
    }
    if (!user || spec.tenant().claim().empty()) continue;
    const int64_t gib = RoundUp(spec.bytes(), 1_GiB) / 1_GiB;
    claims[ChargeKey(spec.id())] = {
        .pod = *user->pod, .held = gib, .target = gib, .purpose = "claim"};
  }
  without_pod_since_ = std::move(without_pod);
  claims.merge(pending);
  if (burst_) node_.quotas.Ask(claims);
  result.Update(promises_.Update(status, stop));
  bool announced = false;
  auto before_resize = [&](const v1::Slice& slice, Bytes size) {
    if (size <= std::max(slice.bytes(), slice.spec().bytes()) || !HasRoom(status, slice, size))
      return absl::OkStatus();
    announced = true;
    announce_(slice.spec().id(), size);
    return promises_.Update(status, stop);
  };
  resizer_.Apply(now, before_resize, status, applied_, std::move(claims));
  if (announced) announce_("", 0);
  result.Update(Save());
  return result;
}

}  // namespace gpuslice::plugin
