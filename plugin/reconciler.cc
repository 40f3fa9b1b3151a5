#include "plugin/reconciler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/supply.h"

namespace gpuslice::plugin {
namespace {

// All the kubelet's clients share one small quota of List calls.
constexpr absl::Duration kListInterval = absl::Milliseconds(900);
// Covers an end that the list doesn't show: older kubelets keep finished pods in it.
constexpr absl::Duration kResendInterval = absl::Seconds(30);

}  // namespace

Reconciler::Reconciler(Node node, OfferBoard& offers, fs::path state_file, double max_factor)
    : node_(std::move(node)),
      offers_(offers),
      state_file_(std::move(state_file)),
      resizer_(node_, max_factor) {
  if (absl::StatusOr<SavedState> saved = LoadState(state_file_); saved.ok()) {
    state_ = on_disk_ = *std::move(saved);
  } else {
    spdlog::warn("{}; starting without it", Message(saved.status()));
  }
  offers_.Publish(PlanOffer(state_.supply, node_.kubelet.Grants().value_or(std::vector<Grant>{})));
}

absl::Status Reconciler::Pass(absl::Time now) {
  // The checkpoint is read last. A grant is in it before its slice and spec are made, so one that
  // is missing has ended, and is not just too new.
  ASSIGN_OR_RETURN(v1::Status status, node_.agent.GetStatus());
  const std::vector<std::string> specs = node_.specs.List();
  const absl::StatusOr<std::vector<Grant>> grants = node_.kubelet.Grants();

  absl::Status result = grants.status();
  if (grants.ok()) {
    result.Update(ReleaseEnded(*grants, status, specs));
    resizer_.Apply(now, *grants, status, state_.applied);
  }
  state_.supply = CountSupply(status);
  offers_.Publish(PlanOffer(state_.supply, grants.value_or(std::vector<Grant>{})));
  if (state_ != on_disk_) {
    const absl::Status saved = SaveState(state_file_, state_);
    if (saved.ok()) on_disk_ = state_;
    result.Update(saved);
  }
  if (!grants.ok() || !grants->empty()) result.Update(RefreshCheckpoint(now));
  return result;
}

absl::Status Reconciler::ReleaseEnded(const std::vector<Grant>& grants, const v1::Status& status,
                                      const std::vector<std::string>& specs) const {
  std::set<std::string> held;
  for (const Grant& grant : grants) held.insert(grant.id);
  for (const std::string& id : specs) {
    if (!held.contains(id)) node_.specs.Remove(id);
  }
  for (const v1::Slice& slice : status.slices()) {
    const std::string& id = slice.spec().id();
    if (!IsGrantId(id) || slice.ending() || held.contains(id)) continue;
    RETURN_IF_ERROR(node_.agent.ReleaseSlice(id));
    spdlog::info("released slice {} of {}", id, slice.spec().name());
  }
  return absl::OkStatus();
}

absl::Status Reconciler::RefreshCheckpoint(absl::Time now) {
  if (now < next_list_) return absl::OkStatus();
  next_list_ = now + kListInterval;
  ASSIGN_OR_RETURN(std::vector<ListedPod> listed, node_.kubelet.ListPods());
  if (listed != listed_ || now >= next_resend_) {
    offers_.Resend();
    listed_ = std::move(listed);
    next_resend_ = now + kResendInterval;
  }
  return absl::OkStatus();
}

}  // namespace gpuslice::plugin
