#include "plugin/deviceplugin/preparer.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/deviceplugin/slice_spec.h"
#include "plugin/slices/pod_spec.h"
#include "plugin/slices/unstartable.h"

namespace gpuslice::plugin {
namespace {

constexpr absl::Duration kPodPatience = absl::Seconds(1);

const char* ReasonFor(const absl::Status& error) {
  if (absl::IsFailedPrecondition(error)) return "WaitingForMemory";
  if (absl::IsOutOfRange(error)) return "SliceImpossible";
  if (absl::IsInvalidArgument(error)) return "InvalidAnnotation";
  return "SliceFailed";
}

// Returns whether `start` would end the slice of a container that outlives the init containers.
bool DisplacesLaterContainer(const Start& start, const Pod& pod, const v1::Status& status) {
  return std::ranges::any_of(start.superseded, [&](const std::string& id) {
    const v1::Slice* slice = FindLiveSlice(status, id);
    return slice != nullptr && !pod.plain_init.contains(slice->spec().tenant().container());
  });
}

}  // namespace

Preparer::Preparer(Node node, HostPaths paths, const ShimStore& shims,
                   std::function<void()> reconcile)
    : node_(std::move(node)),
      paths_(std::move(paths)),
      shims_(shims),
      reconcile_(std::move(reconcile)) {}

absl::Status Preparer::Prepare(const Tokens& tokens, const std::function<bool()>& pause) const {
  for (;;) {
    Attempt attempt;
    absl::Status result = Try(tokens, attempt);
    auto nothing_new = [&] {
      return !attempt.hopeful && std::ranges::all_of(attempt.in_line, [&](const std::string& id) {
        return node_.line.RefusalOf(id).has_value();
      });
    };
    bool again = !result.ok() && (attempt.hopeful || !attempt.in_line.empty()) && pause();
    while (again && nothing_new()) again = pause();
    if (!again) {
      for (const Event& warning : attempt.warnings) node_.events.Record(warning);
      return result;
    }
    if (!attempt.in_line.empty()) reconcile_();  // Gives a new slice its annotated size.
  }
}

absl::Status Preparer::Try(const Tokens& tokens, Attempt& attempt) const {
  ASSIGN_OR_RETURN(const std::vector<Grant> grants, node_.kubelet.Grants());
  // Any holder of the tokens may be the caller, so each is prepared. One that fails has no spec,
  // and the runtime won't start it.
  absl::Status result = absl::NotFoundError(
      "the kubelet's checkpoint has no record of this container's GPU memory; recreate the pod");
  for (const std::string& uid : PodsHolding(grants, tokens)) {
    const absl::Status status = PreparePod(uid, grants, tokens, attempt);
    attempt.hopeful |= absl::IsUnavailable(status);
    if (!result.ok()) result = status;
  }
  return result;
}

absl::Status Preparer::PreparePod(const std::string& uid, const std::vector<Grant>& grants,
                                  const Tokens& tokens, Attempt& attempt) const {
  ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
  ASSIGN_OR_RETURN(const Pod pod, DescribePod(uid, grants, tokens, status));
  const bool surely_the_caller = PodsHolding(grants, tokens).size() == 1;
  for (const Start& start : PlanStart(uid, pod, grants, tokens)) {
    // The tokens may be those of an init container that ended long ago.
    if (!surely_the_caller && DisplacesLaterContainer(start, pod, status)) {
      return absl::FailedPreconditionError(
          "the kubelet gave this container's GPU memory to another pod too; recreate the pod");
    }
    absl::Status result = PrepareSlice(pod, start, status, attempt);
    if (result.ok()) continue;
    // A live slice's specs still hold, unless a file that they name is known to be missing.
    if (FindLiveSlice(status, start.owner.id) != nullptr && !absl::IsNotFound(result))
      return result;
    for (const std::string& user : start.users) node_.specs.Remove(user);
    return result;
  }
  return absl::OkStatus();
}

absl::StatusOr<Pod> Preparer::DescribePod(const std::string& uid, const std::vector<Grant>& grants,
                                          const Tokens& tokens, const v1::Status& status) const {
  const bool has_slice = HasSlice(status, grants, uid, tokens);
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
  const absl::StatusOr<std::vector<ListedPod>> listed = node_.kubelet.ListPods();
  if (!listed.ok()) return absl::UnavailableError(listed.status().message());
  // Every container would pass for an init container, whose slice the next one ends.
  if (listed->empty()) return absl::UnavailableError("the kubelet has yet to list its pods");
  Pod pod = IdentifyPod(uid, grants, *listed);
  // A restarted kubelet may list only some pods. The slice that exists stays the one to use.
  for (const Grant& grant : grants) {
    if (grant.pod_uid == uid && grant.tokens == tokens &&
        FindLiveSlice(status, grant.id) != nullptr)
      pod.plain_init.erase(grant.container);
  }
  return pod;
}

absl::Status Preparer::PrepareSlice(const Pod& pod, const Start& start, const v1::Status& status,
                                    Attempt& attempt) const {
  auto warn = [&](const char* reason, const absl::Status& error) {
    attempt.warnings.push_back(Event::Warning(pod, start.owner.container, reason, Message(error)));
    return error;
  };
  if (const absl::Status installed = shims_.Install(); !installed.ok()) {
    return warn("SliceFailed", installed);
  }
  if (std::optional<Event> warning = WarnOfSandbox(pod, start.owner.container))
    attempt.warnings.push_back(*std::move(warning));
  const v1::Slice* live = FindLiveSlice(status, start.owner.id);
  if (live == nullptr && pod.ending) return absl::CancelledError("the pod is being deleted");
  const absl::StatusOr<v1::Slice> slice = live != nullptr ? *live : MakeSlice(pod, start, attempt);
  if (absl::IsResourceExhausted(slice.status())) {
    attempt.in_line.push_back(start.owner.id);
    return Annotate(slice.status(), "waiting for GPU memory");
  }
  if (!slice.ok()) return MarkIfUnstartable(warn(ReasonFor(slice.status()), slice.status()));
  const absl::Status written = WriteSpecs(start, status, *slice);
  return written.ok() ? written : warn("SliceFailed", written);
}

absl::StatusOr<v1::Slice> Preparer::MakeSlice(const Pod& pod, const Start& start,
                                              Attempt& attempt) const {
  // The tokens may come from a pod that has only just ended, and those in line may go first.
  reconcile_();
  if (auto refusal = node_.line.RefusalOf(start.owner.id)) return *std::move(refusal);
  ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
  ASSIGN_OR_RETURN(const v1::SliceSpec spec, PlanSlice(node_, pod, start, status));

  absl::StatusOr<v1::Slice> slice = node_.agent.CreateSlice(spec);
  if (absl::IsResourceExhausted(slice.status())) node_.line.Join(spec, slice.status());
  // A slice with this id, or one that this replaces, is about to lose its last process.
  attempt.hopeful |=
      absl::IsAlreadyExists(slice.status()) || absl::IsFailedPrecondition(slice.status());
  if (!slice.ok()) return slice;
  spdlog::info("made slice {} of {} for {}", spec.id(), FormatSize(spec.bytes()),
               Quote(spec.name()));
  reconcile_();  // The program should find the annotated size when it starts.
  return slice;
}

absl::Status Preparer::WriteSpecs(const Start& start, const v1::Status& status,
                                  const v1::Slice& slice) const {
  ASSIGN_OR_RETURN(const ContainerEdits edits, PlanContainerEdits(paths_, shims_, status, slice));
  for (const std::string& user : start.users) RETURN_IF_ERROR(node_.specs.Write(user, edits));
  return absl::OkStatus();
}

}  // namespace gpuslice::plugin
