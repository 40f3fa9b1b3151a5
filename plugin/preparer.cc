#include "plugin/preparer.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/annotations.h"

namespace gpuslice::plugin {
namespace {

// The kubelet allows a call 30 s, and repeats a failed one after 11 to 15 s.
constexpr absl::Duration kPodPatience = absl::Seconds(5);
constexpr absl::Duration kRetryInterval = absl::Milliseconds(200);
constexpr int kMostAttempts = 20;

const v1::Slice* FindLiveSlice(const v1::Status& status, const std::string& id) {
  const v1::Slice* slice = FindSlice(status, id);
  return slice != nullptr && !slice->ending() ? slice : nullptr;
}

// A force-deleted pod's slice keeps its name until its processes end.
std::string NameSlice(const v1::SliceSpec& spec, const v1::Status& status) {
  const v1::Tenant& tenant = spec.tenant();
  const std::string name =
      absl::StrCat(tenant.namespace_(), "/", tenant.pod(), "/", tenant.container());
  const bool taken = std::ranges::any_of(status.slices(), [&](const v1::Slice& other) {
    return other.spec().name() == name && other.spec().id() != spec.id();
  });
  return taken ? absl::StrCat(name, "/", spec.id()) : name;
}

const char* ReasonFor(const absl::Status& error) {
  if (absl::IsResourceExhausted(error) || absl::IsFailedPrecondition(error))
    return "WaitingForMemory";
  if (absl::IsOutOfRange(error)) return "SliceImpossible";
  if (absl::IsInvalidArgument(error)) return "InvalidAnnotation";
  return "SliceFailed";
}

}  // namespace

Preparer::Preparer(Node node, HostPaths paths, const ShimStore& shims,
                   std::function<void()> reconcile, std::function<void(absl::Duration)> sleep)
    : node_(std::move(node)),
      paths_(std::move(paths)),
      shims_(shims),
      reconcile_(std::move(reconcile)),
      sleep_(std::move(sleep)) {}

absl::Status Preparer::Prepare(const Tokens& tokens) const {
  ASSIGN_OR_RETURN(const std::vector<Grant> grants, node_.kubelet.Grants());
  // Any holder of the tokens may be the caller, so each is prepared. One that fails has no spec,
  // and the runtime won't start it.
  absl::Status result = absl::NotFoundError(
      "the kubelet's checkpoint has no record of this container's GPU memory; recreate the pod");
  for (const std::string& uid : PodsHolding(grants, tokens)) {
    const absl::Status status = PreparePod(uid, grants, tokens);
    if (!result.ok()) result = status;
  }
  return result;
}

absl::Status Preparer::PreparePod(const std::string& uid, const std::vector<Grant>& grants,
                                  const Tokens& tokens) const {
  ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
  const bool has_slice = std::ranges::any_of(grants, [&](const Grant& grant) {
    return grant.pod_uid == uid && grant.tokens == tokens && FindLiveSlice(status, grant.id);
  });
  ASSIGN_OR_RETURN(const Pod pod, DescribePod(uid, grants, has_slice));
  for (const Start& start : PlanStart(uid, pod, grants, tokens)) {
    absl::Status result = PrepareSlice(pod, start, status);
    if (result.ok()) continue;
    for (const std::string& user : start.users) node_.specs.Remove(user);
    node_.events.Record(
        Event::Warning(pod, start.owner.container, ReasonFor(result), Message(result)));
    return result;
  }
  return absl::OkStatus();
}

absl::StatusOr<Pod> Preparer::DescribePod(const std::string& uid, const std::vector<Grant>& grants,
                                          bool has_slice) const {
  if (node_.pods != nullptr) {
    if (auto pod = node_.pods->Find(uid, has_slice ? absl::ZeroDuration() : kPodPatience)) {
      return *std::move(pod);
    }
    // A new slice would silently go without its annotations. A restart needs none.
    if (!has_slice) {
      return absl::UnavailableError(
          "cannot read the pod's annotations from the API server; see the gpuslice plugin's log");
    }
  }
  ASSIGN_OR_RETURN(const std::vector<ListedPod> listed, node_.kubelet.ListPods());
  return IdentifyPod(uid, grants, listed);
}

absl::Status Preparer::PrepareSlice(const Pod& pod, const Start& start,
                                    const v1::Status& status) const {
  RETURN_IF_ERROR(shims_.Install());
  v1::Slice slice;
  if (const v1::Slice* live = FindLiveSlice(status, start.owner.id)) {
    slice = *live;
  } else {
    ASSIGN_OR_RETURN(slice, MakeSlice(pod, start));
    spdlog::info("made slice {} of {} for {}", slice.spec().id(), FormatSize(slice.bytes()),
                 slice.spec().name());
    reconcile_();  // The program should find the annotated size when it starts.
  }
  ASSIGN_OR_RETURN(const ContainerEdits edits, PlanContainerEdits(paths_, shims_, status, slice));
  for (const std::string& user : start.users) RETURN_IF_ERROR(node_.specs.Write(user, edits));
  return absl::OkStatus();
}

absl::StatusOr<v1::Slice> Preparer::MakeSlice(const Pod& pod, const Start& start) const {
  const Grant& grant = start.owner;
  ASSIGN_OR_RETURN(const Shape shape, ReadShape(pod, grant.container, node_.domain));
  v1::SliceSpec spec;
  spec.set_id(grant.id);
  spec.set_bytes(static_cast<Bytes>(grant.tokens.size()) * 1_GiB);
  spec.set_gpu_count(shape.gpus);
  spec.set_allocator(shape.allocator);
  spec.set_handle_type(shape.handle_type);
  spec.set_group(grant.pod_uid);
  spec.mutable_tenant()->set_namespace_(pod.name_space);
  spec.mutable_tenant()->set_pod(pod.name);
  spec.mutable_tenant()->set_container(grant.container);
  spec.mutable_replaces()->Assign(start.superseded.begin(), start.superseded.end());

  reconcile_();  // The tokens may come from a pod that has only just ended.
  for (int attempt = 1;; ++attempt) {
    ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
    spec.set_name(NameSlice(spec, status));
    absl::StatusOr<v1::Slice> slice = node_.agent.CreateSlice(spec);
    const bool blocked =
        absl::IsResourceExhausted(slice.status()) || absl::IsAlreadyExists(slice.status());
    const bool hopeful = std::ranges::any_of(status.slices(), &v1::Slice::ending);
    const bool predecessor_lives = absl::IsFailedPrecondition(slice.status());
    if (!(predecessor_lives || (blocked && hopeful)) || attempt == kMostAttempts) return slice;
    sleep_(kRetryInterval);
  }
}

}  // namespace gpuslice::plugin
