#include "plugin/deviceplugin/reconciler.h"

#include <spdlog/spdlog.h>

#include <map>
#include <set>

#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/deviceplugin/identity.h"
#include "plugin/deviceplugin/supply.h"
#include "plugin/slices/slice_user.h"

namespace gpuslice::plugin {
namespace {

// The agent has no event for a slice that isn't a pod's.
constexpr absl::Duration kPassInterval = absl::Seconds(3);
// All the kubelet's clients share one small quota of List calls.
constexpr absl::Duration kListInterval = absl::Milliseconds(900);
// Covers an end that the list doesn't show: older kubelets keep finished pods in it.
constexpr absl::Duration kResendInterval = absl::Seconds(30);

// For a grant whose slice has ended. That is as it should be only around init containers.
void ReportIfLost(const Node& node, const Grant& grant, const v1::Status& status) {
  if (node.pods == nullptr) return;
  const std::optional<Pod> pod = node.pods->Find(grant.pod_uid, absl::ZeroDuration());
  if (!pod || pod->ending || pod->plain_init.contains(grant.container)) return;
  for (const v1::Slice& slice : status.slices()) {
    const v1::SliceSpec& spec = slice.spec();
    if (spec.group() == grant.pod_uid && pod->plain_init.contains(spec.tenant().container()))
      return;
  }
  node.events.Record(SliceLost(*pod, grant.container));
}

// A slice from the time of DRA has no grant, and lasts as long as a pod has its claim.
bool IsClaimed(const Node& node, const v1::Slice* slice) {
  if (slice == nullptr || slice->spec().tenant().claim().empty() || node.pods == nullptr)
    return false;
  const std::optional<Pods> pods = node.pods->All();
  return !pods || FindHolder(slice->spec(), *pods) != nullptr;
}

}  // namespace

Reconciler::Reconciler(Node node, OfferBoard& offers, fs::path state_file,
                       PromiseWriter* promise_writer, QuotaBook* quotas)
    : node_(std::move(node)),
      offers_(offers),
      state_file_(std::move(state_file)),
      promise_writer_(promise_writer),
      retrier_(node_),
      resizer_(node_, quotas) {
  LoadStateOnce().IgnoreError();  // Each pass tries again, and reports it.
  const absl::StatusOr<std::vector<Grant>> grants = node_.kubelet.Grants();
  if (grants.ok()) grants_ = *grants;
  PublishOffer(grants.ok());
}

absl::Status Reconciler::LoadStateOnce() {
  if (loaded_) return absl::OkStatus();
  absl::StatusOr<SavedState> saved = LoadState(state_file_);
  if (saved.ok()) {
    on_disk_ = *saved;
    if (!state_.offer.empty()) saved->offer = state_.offer;  // It has been sent since.
    state_ = *std::move(saved);
  } else if (absl::IsDataLoss(saved.status())) {
    spdlog::warn("{}; starting without it", Message(saved.status()));
  } else {
    return saved.status();
  }
  loaded_ = out_of_touch_ = true;
  return absl::OkStatus();
}

absl::Status Reconciler::Sync(absl::Time now) {
  next_pass_ = now;
  absl::Status result = LoadStateOnce();
  // A grant is made before its slice, and that before its spec. They are read in the other order,
  // so whatever is missing has ended, and is not just too new.
  const absl::StatusOr<std::vector<std::string>> specs = node_.specs.List();
  const bool was_out_of_touch = std::exchange(out_of_touch_, true);
  ASSIGN_OR_RETURN(v1::Status status, node_.agent.GetStatus());
  out_of_touch_ = false;
  const absl::StatusOr<std::vector<Grant>> grants = node_.kubelet.Grants();

  if (was_out_of_touch && loaded_) RelayMissedEvents(node_, state_.traces, status);
  state_.traces = ReadEventTotals(status);
  result.Update(grants.status());
  result.Update(specs.status());
  if (grants.ok()) {
    grants_ = *grants;
    if (promise_writer_ != nullptr)
      result.Update(promise_writer_->Update(now, *grants, listed_, status));
    result.Update(ReleaseEnded(*grants, status, specs.value_or(std::vector<std::string>())));
    result.Update(retrier_.Serve(now, *grants, status));
    auto check_size = [&](const v1::Slice& slice, Bytes size) {
      return CheckGrowth(status, *grants, slice, size);
    };
    if (loaded_) resizer_.Apply(now, check_size, status, state_.applied);
  }
  // An agent that has yet to load the driver may know no GPUs. Their tokens stay listed.
  state_.supply = status.gpus().empty() ? Supply{state_.supply.total, 0} : CountSupply(status);
  PublishOffer(grants.ok());
  if (loaded_ && state_ != on_disk_) {
    const absl::Status saved = SaveState(state_file_, state_);
    if (saved.ok()) on_disk_ = state_;
    result.Update(saved);
  }
  if (!grants.ok() || !grants->empty()) result.Update(RefreshCheckpoint(now));
  if (result.ok() && status.waiting().empty()) next_pass_ = now + kPassInterval;
  return result;
}

absl::Status Reconciler::SyncIfDue(absl::Time now) {
  if (now >= next_pass_ || !node_.line.Waiters().empty()) return Sync(now);
  const absl::StatusOr<std::vector<Grant>> grants = node_.kubelet.Grants();
  if (!grants.ok() || *grants != grants_) return Sync(now);
  return grants_.empty() ? absl::OkStatus() : RefreshCheckpoint(now);
}

absl::Status Reconciler::ReleaseEnded(const std::vector<Grant>& grants, const v1::Status& status,
                                      const std::vector<std::string>& specs) const {
  std::map<std::string_view, const Grant*> held;
  for (const Grant& grant : grants) held[grant.id] = &grant;
  std::set<std::string_view> live;
  for (const v1::Slice& slice : status.slices()) {
    if (!slice.ending()) live.insert(slice.spec().id());
  }
  for (const std::string& id : specs) {
    // After a reboot a grant has no slice, and a kubelet may skip the call that would make one.
    const Grant* grant = held.contains(id) ? held[id] : nullptr;
    const bool has_slice =
        grant != nullptr &&
        (live.contains(id) || HasSlice(status, grants, grant->pod_uid, grant->tokens));
    if (has_slice || IsClaimed(node_, FindLiveSlice(status, id))) continue;
    node_.specs.Remove(id);
    if (grant != nullptr) ReportIfLost(node_, *grant, status);
  }
  for (const v1::Slice& slice : status.slices()) {
    const std::string& id = slice.spec().id();
    if (!IsPodSliceId(id) || slice.ending() || held.contains(id) || IsClaimed(node_, &slice))
      continue;
    RETURN_IF_ERROR(node_.agent.ReleaseSlice(id));
    spdlog::info("released slice {} of {}", id, Quote(slice.spec().name()));
  }
  return absl::OkStatus();
}

// Without the checkpoint any token may be in use, so the list stays as it is.
void Reconciler::PublishOffer(bool grants_known) {
  const auto [total, sellable] = state_.supply;
  if (grants_known || state_.offer.empty()) state_.offer = PlanOffer(total, grants_);
  offers_.Publish(state_.offer, total - sellable);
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
