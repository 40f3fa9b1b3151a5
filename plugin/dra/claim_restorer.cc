#include "plugin/dra/claim_restorer.h"

#include <algorithm>

#include "common/status_macros.h"
#include "plugin/slices/event_relay.h"

namespace gpuslice::plugin {
namespace {

// A slice that is just being made or ended may seem lost for a moment.
constexpr absl::Duration kConfirmation = absl::Seconds(3);
constexpr absl::Duration kRetryInterval = absl::Seconds(10);

}  // namespace

absl::Status ClaimRestorer::Sync(absl::Time now, const Promises& unmade,
                                 const std::stop_token& stop) {
  std::vector<std::string> prepared;
  if (!unmade.empty()) {
    ASSIGN_OR_RETURN(prepared, node_.specs.List());
  }
  absl::Status result;
  std::map<std::string, absl::Time> due;
  for (const v1::SliceSpec& spec : unmade) {
    if (std::ranges::count(prepared, spec.id()) == 0) continue;
    absl::Time& when = due[spec.id()] =
        due_.try_emplace(spec.id(), now + kConfirmation).first->second;
    if (now < when) continue;
    when = now + kRetryInterval;
    result.Update(Restore(spec, stop));
  }
  due_ = std::move(due);
  return result;
}

absl::Status ClaimRestorer::Restore(const v1::SliceSpec& spec, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
  if (FindLiveSlice(status, spec.id()) != nullptr) return absl::OkStatus();
  const ClaimName name{spec.tenant().namespace_(), spec.tenant().claim()};
  ASSIGN_OR_RETURN(const Claim claim, ReadClaim(node_.api, name, node_.domain, stop));
  if (claim.memory.empty()) return absl::OkStatus();  // The pod has ended.
  absl::Status made = preparer_.Prepare(name, claim.uid, [] { return false; }).status();
  node_.events.Record(SliceLost(node_.PodOf(spec), spec.tenant().container(), made));
  return made;
}

}  // namespace gpuslice::plugin
