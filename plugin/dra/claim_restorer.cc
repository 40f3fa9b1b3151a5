#include "plugin/dra/claim_restorer.h"

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::plugin {
namespace {

// The kubelet unprepares a finished pod's claim before it tells the API server of the pod's end.
constexpr absl::Duration kStatusDelay = absl::Seconds(10);

}  // namespace

absl::Status ClaimRestorer::Sync(absl::Time now, const Promises& unmade,
                                 const std::stop_token& stop) {
  absl::Status result;
  std::map<std::string, absl::Time> due;
  for (const v1::SliceSpec& spec : unmade) {
    const Pod pod = node_.PodOf(spec);
    if (pod.ending || pod.started.empty()) continue;
    absl::Time& when = due[spec.id()] =
        due_.try_emplace(spec.id(), now + kStatusDelay).first->second;
    if (now < when) continue;
    when = now + kStatusDelay;
    result.Update(Restore(spec, pod, stop));
  }
  due_ = std::move(due);
  return result;
}

absl::Status ClaimRestorer::Restore(const v1::SliceSpec& spec, const Pod& pod,
                                    const std::stop_token& stop) {
  const ClaimName name{spec.tenant().namespace_(), spec.tenant().claim()};
  ASSIGN_OR_RETURN(const Claim claim, ReadClaim(node_.api, name, node_.domain, stop));
  if (claim.memory.empty()) return absl::OkStatus();  // The pod has ended after all.
  const absl::Status made = preparer_.Prepare(name, claim.uid, [] { return false; }).status();
  node_.events.Record(Event::Warning(
      pod, spec.tenant().container(), "SliceFailed",
      absl::StrCat("the slice has ended, as it does when its GPU is gone; see the gpuslice agent's "
                   "log. ",
                   made.ok() ? "The container gets a new, empty one when it restarts"
                             : "No new one can be made yet: " + Message(made))));
  return made;
}

}  // namespace gpuslice::plugin
