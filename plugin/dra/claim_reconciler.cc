#include "plugin/dra/claim_reconciler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/size.h"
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

// A notice of growth that has no room would only keep pods away.
absl::Status CheckRoom(const v1::Status& status, const v1::Slice& slice, Bytes size) {
  for (const v1::Gpu& gpu : status.gpus()) {
    const Bytes room = gpu.capacity_bytes() - gpu.reserved_bytes();
    if (std::ranges::count(slice.shares(), gpu.uuid(), &v1::Share::gpu_uuid) == 0 ||
        room >= (size - slice.bytes()) / slice.shares_size())
      continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot resize from ", FormatSize(slice.bytes()), " to ", FormatSize(size), ": ",
        gpu.uuid(), " has only ", FormatRoom(room), " that no slice has reserved"));
  }
  return absl::OkStatus();
}

// A pod that has run keeps its charge through a reboot, or the loss of its slice.
Growths ChargesOf(const v1::Status& status, const Promises& unmade, const Pods& pods) {
  Growths charges;
  auto charge = [&](const v1::SliceSpec& spec, bool made) {
    const std::optional<SliceUser> user = FindUser(spec, pods);
    if (!user || spec.tenant().claim().empty() || (!made && user->pod->started.empty())) return;
    const int64_t gib = RoundUp(spec.bytes(), 1_GiB) / 1_GiB;
    charges[ChargeKey(spec.id())] = {
        .pod = *user->pod, .held = gib, .target = gib, .purpose = "claim"};
  };
  for (const v1::Slice& slice : status.slices()) {
    if (!slice.ending()) charge(slice.spec(), true);
  }
  for (const v1::SliceSpec& spec : unmade) charge(spec, false);
  return charges;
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

absl::Status ClaimReconciler::ReleaseUnused(absl::Time now, const v1::Status& status,
                                            const Pods& pods, const std::stop_token& stop) {
  absl::Status result;
  std::map<std::string, Doubt> doubts;
  for (const v1::Slice& slice : status.slices()) {
    const v1::SliceSpec& spec = slice.spec();
    if (!IsPodSliceId(spec.id()) || slice.ending()) continue;
    const Pod* pod = FindHolder(spec, pods);
    if (pod != nullptr && (pod->uid == spec.group() || pod->mirror)) continue;
    Doubt& doubt = doubts[spec.id()] = doubts_.try_emplace(spec.id(), Doubt{now}).first->second;
    if (pod != nullptr && pod->uid == doubt.checked_for) {
      doubt.since = now;
    } else if (now - doubt.since >= kUnpreparePatience) {
      const absl::Status checked = ReleaseIfUnused(spec, stop);
      if (checked.ok() && pod != nullptr) doubt.checked_for = pod->uid;
      result.Update(checked);
    }
  }
  doubts_ = std::move(doubts);
  return result;
}

absl::Status ClaimReconciler::Sync(absl::Time now, Growths pending, const std::stop_token& stop) {
  absl::Status result = Reconcile(now, std::move(pending), stop);
  if (notices_.EndPass()) result.Update(publisher_.Publish(stop));
  return result;
}

absl::Status ClaimReconciler::Reconcile(absl::Time now, Growths pending,
                                        const std::stop_token& stop) {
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

  absl::Status result = promises_.Update(status, stop);
  const Promises unmade = promises_.Unmade();
  for (const std::string& id : specs) {
    // The spec of a slice that is lost under its pod stays, for the ClaimRestorer.
    if (result.ok() && FindLiveSlice(status, id) == nullptr &&
        std::ranges::count(unmade, id, &v1::SliceSpec::id) == 0)
      node_.specs.Remove(id);
  }
  result.Update(ReleaseUnused(now, status, *pods, stop));
  Growths claims = ChargesOf(status, unmade, *pods);
  claims.merge(pending);
  if (burst_) node_.quotas.Ask(claims);
  auto before_resize = [&](const v1::Slice& slice, Bytes size) {
    if (size <= std::max(slice.bytes(), slice.spec().bytes())) return absl::OkStatus();
    RETURN_IF_ERROR(CheckRoom(status, slice, size));
    RETURN_IF_ERROR(
        notices_.Give(slice.spec().id(), size, [&] { return publisher_.Publish(stop); }));
    return promises_.Update(status, stop);
  };
  resizer_.Apply(now, before_resize, status, applied_, std::move(claims));
  result.Update(Save());
  return result;
}

}  // namespace gpuslice::plugin
