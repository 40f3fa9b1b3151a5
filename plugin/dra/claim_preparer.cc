#include "plugin/dra/claim_preparer.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/slices/pod_spec.h"

namespace gpuslice::plugin {
namespace {

absl::Status CheckAllocation(const Claim& claim, const ClaimUse& use) {
  if (claim.memory.empty())
    return absl::InvalidArgumentError("the claim has no GPU of this driver's");
  for (const auto& [device, size] : claim.memory) {
    if (size == 0) {
      return absl::InvalidArgumentError(
          "the scheduler has booked no memory for the claim; turn on its feature gate "
          "DRAConsumableCapacity, and don't ask for adminAccess");
    }
    if (size != claim.memory.begin()->second) {
      return absl::InvalidArgumentError(
          "the claim has different amounts of memory on its GPUs; ask for the same in each "
          "request, and add a distinctAttribute constraint on the uuid");
    }
  }
  if (!use.in_parts || claim.requests.size() == 1) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a claim is one slice, so a container can't name one of its requests; give each container a "
      "claim of its own");
}

absl::Status CheckOneSliceEach(const Pod& pod, const std::string& claim, const ClaimUse& use,
                               const v1::Status& status) {
  for (const v1::Slice& slice : status.slices()) {
    const v1::Tenant& tenant = slice.spec().tenant();
    const auto other = pod.claims.find(tenant.claim());
    if (tenant.namespace_() != pod.name_space || other == pod.claims.end() || other->first == claim)
      continue;
    for (const std::string& container : other->second.containers) {
      if (!use.containers.contains(container)) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "the container ", Quote(container), " asks for GPU memory twice, but can have only one ",
          "slice; for several GPUs, put one request for each in one claim"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::SliceSpec> PlanSlice(const Context& context, const Pod& pod,
                                        const ClaimName& name, const Claim& claim,
                                        const v1::Status& status) {
  const ClaimUse use = pod.claims.contains(name.name) ? pod.claims.at(name.name) : ClaimUse();
  RETURN_IF_ERROR(CheckAllocation(claim, use));
  RETURN_IF_ERROR(CheckOneSliceEach(pod, name.name, use, status));
  v1::SliceSpec spec = SpecOf(claim);
  spec.set_group(pod.uid);
  v1::Tenant& tenant = *spec.mutable_tenant();
  tenant.set_namespace_(pod.name_space);
  tenant.set_pod(pod.name);
  tenant.set_container(use.container);
  tenant.set_claim(name.name);
  spec.set_wait(true);
  spec.set_name(NameSlice(spec, status));
  RETURN_IF_ERROR(FollowPod(context, pod, spec));
  spec.set_gpu_count(spec.gpu_uuids_size());  // Whatever the annotation says.
  return spec;
}

bool MayPass(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsResourceExhausted(error) ||
         absl::IsAlreadyExists(error);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ClaimPreparer::Prepare(
    const ClaimName& name, const std::string& uid, const std::function<bool()>& pause) {
  absl::StatusOr<Claim> claim;
  do {
    claim = ReadClaim(node_.api, name, node_.domain, {});
  } while (absl::IsUnavailable(claim.status()) && pause());
  RETURN_IF_ERROR(claim.status());
  if (claim->uid != uid) return absl::NotFoundError("the claim has been deleted");

  const absl::Cleanup forget = [&] {
    const Lock lock(mutex_);
    pending_.erase(ChargeKey(SliceIdOfClaim(uid)));
  };
  Pod pod;
  absl::Status status;
  for (int tries = 1; MayPass(status = Try(name, *claim, pod)) && pause(); ++tries) {
    // A shorter wait is only for the memory of a pod that has just ended.
    if (tries == 20 && absl::IsResourceExhausted(status))
      node_.events.Record(Event::Warning(pod, "", "WaitingForMemory", Message(status)));
  }
  RETURN_IF_ERROR(status);
  std::vector<std::string> devices;
  for (const auto& [device, size] : claim->memory) devices.push_back(device);
  return devices;
}

absl::StatusOr<Pod> ClaimPreparer::FindPod(const Claim& claim) const {
  absl::Status why =
      absl::UnavailableError("the API server has yet to show the claim's pod on this node");
  for (const std::string& uid : claim.pod_uids) {
    std::optional<Pod> pod = node_.pods->Find(uid, absl::ZeroDuration());
    if (pod && !pod->ending) return *std::move(pod);
    if (pod && claim.pod_uids.size() == 1) why = absl::CancelledError("the pod is being deleted");
  }
  return why;
}

absl::Status ClaimPreparer::Try(const ClaimName& name, const Claim& claim, Pod& pod) {
  RETURN_IF_ERROR(shims_.Install());
  const std::string id = SliceIdOfClaim(claim.uid);
  ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
  v1::Slice slice;
  if (const v1::Slice* live = FindLiveSlice(status, id)) {
    if (!std::ranges::equal(live->spec().gpu_uuids(), SpecOf(claim).gpu_uuids())) {
      RETURN_IF_ERROR(Unprepare(claim.uid));
      return absl::UnavailableError("the claim's earlier slice, on another GPU, has yet to end");
    }
    slice = *live;
  } else {
    const bool was_here = !pod.uid.empty();
    absl::StatusOr<Pod> found = FindPod(claim);
    if (!found.ok())
      return was_here ? absl::CancelledError("the pod has been deleted") : found.status();
    pod = *std::move(found);
    ASSIGN_OR_RETURN(const v1::SliceSpec spec, PlanSlice(node_, pod, name, claim, status));
    if (const std::optional<Event> warning = WarnOfSandbox(pod, spec.tenant().container()))
      node_.events.Record(*warning);
    RETURN_IF_ERROR(ChargeQuotas(pod, spec));
    ASSIGN_OR_RETURN(slice, node_.agent.CreateSlice(spec));
    spdlog::info("made slice {} of {} for {}", id, FormatSize(spec.bytes()), Quote(spec.name()));
  }
  // The program should find the annotated size when it starts.
  const v1::Preferences& wanted = slice.spec().preferences();
  if (wanted.target_bytes() != slice.bytes() || wanted.ceiling_bytes() != slice.spec().max_bytes())
    settle_(id);
  ASSIGN_OR_RETURN(const ContainerEdits edits, PlanContainerEdits(paths_, shims_, status, slice));
  return node_.specs.Write(id, edits);
}

absl::Status ClaimPreparer::ChargeQuotas(const Pod& pod, const v1::SliceSpec& spec) {
  const std::string key = ChargeKey(spec.id());
  const int64_t gib = RoundUp(spec.bytes(), 1_GiB) / 1_GiB;
  {
    const Lock lock(mutex_);
    pending_.try_emplace(key, Growth{.pod = pod, .target = gib, .purpose = "claim"});
  }
  if (!node_.quotas.AllowanceOf(key)) settle_(spec.id());
  const std::optional<Allowance> allowance = node_.quotas.AllowanceOf(key);
  if (!allowance) return absl::UnavailableError("the namespace's quotas have yet to be read");
  absl::Status answer = allowance->gib >= gib ? absl::OkStatus() : allowance->refusal;
  const Lock lock(mutex_);
  if (answer.ok()) over_quota_.erase(spec.id());
  if (absl::IsResourceExhausted(answer)) over_quota_.insert(spec.id());
  return answer;
}

absl::Status ClaimPreparer::Unprepare(const std::string& uid) const {
  const std::string id = SliceIdOfClaim(uid);
  if (!IsPodSliceId(id)) return absl::OkStatus();  // No such claim can have been prepared.
  node_.specs.Remove(id);
  return node_.agent.ReleaseSlice(id);
}

Promises ClaimPreparer::OverQuota(Promises unmade) {
  const Lock lock(mutex_);
  std::erase_if(unmade, [&](const v1::SliceSpec& spec)
                            GPUSLICE_REQUIRES(mutex_) { return !over_quota_.contains(spec.id()); });
  over_quota_.clear();
  for (const v1::SliceSpec& spec : unmade) over_quota_.insert(spec.id());
  return unmade;
}

Growths ClaimPreparer::Pending() const {
  const Lock lock(mutex_);
  return pending_;
}

}  // namespace gpuslice::plugin
