#include "plugin/evictor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/api_calls.h"

namespace gpuslice::plugin {
namespace {

// Long enough for an autoscaler to add a node.
constexpr absl::Duration kHoldTime = absl::Minutes(15);
// For this long after an eviction, the controller's next pods are taken for replacements.
constexpr absl::Duration kMemory = absl::Hours(1);
constexpr absl::Duration kRetryInterval = absl::Minutes(1);

bool Fits(const v1::SliceSpec& spec, const v1::Status& status) {
  const int64_t gpus = std::max<int64_t>(spec.gpu_count(), 1);
  return std::ranges::count_if(status.gpus(), [&](const v1::Gpu& gpu) {
           return gpu.largest_free_bytes() * gpus >= spec.bytes();
         }) >= gpus;
}

template <class Predicate>
int CountTokens(const std::vector<Grant>& grants, Predicate counts) {
  Tokens tokens;
  for (const Grant& grant : grants) {
    if (counts(grant)) tokens.insert(grant.tokens.begin(), grant.tokens.end());
  }
  return static_cast<int>(tokens.size());
}

}  // namespace

Evictor::Evictor(Node node, ApiServer& api, std::string node_name, const OfferBoard& offers,
                 absl::Duration patience)
    : node_(std::move(node)),
      api_(api),
      node_name_(std::move(node_name)),
      offers_(offers),
      patience_(patience) {}

absl::Status Evictor::Pass(absl::Time now, const std::stop_token& stop) {
  const std::vector<Waiter> waiters = node_.line.Waiters();
  Forget(now, waiters);
  absl::Status result = Advance(now, waiters, stop);
  if (!result.ok() && victim_) {
    Spare(now, *victim_, result);
    victim_.reset();
  }

  Pressure pressure{held_most_};
  for (const Hold& hold : holds_) pressure.leaving.insert(hold.spec.id());
  if (victim_) {
    pressure.most = std::min(pressure.most, victim_->most);
    pressure.leaving.insert(victim_->spec.id());
  }
  const absl::MutexLock lock(&mutex_);
  pressure_ = std::move(pressure);
  return result;
}

Pressure Evictor::pressure() const {
  const absl::MutexLock lock(&mutex_);
  return pressure_;
}

absl::Status Evictor::Advance(absl::Time now, const std::vector<Waiter>& waiters,
                              const std::stop_token& stop) {
  if (victim_ && !node_.line.RefusalOf(victim_->spec.id())) victim_.reset();
  if (!victim_) victim_ = ChooseVictim(now, waiters, stop);
  if (!victim_ && holds_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::Status status, node_.agent.GetStatus());
  ASSIGN_OR_RETURN(const std::vector<Grant> grants, node_.kubelet.Grants());
  EaseHolds(now, grants, status);
  return victim_ ? PushOut(now, *victim_, grants, stop) : absl::OkStatus();
}

std::optional<Evictor::Victim> Evictor::ChooseVictim(absl::Time now,
                                                     const std::vector<Waiter>& waiters,
                                                     const std::stop_token& stop) {
  for (const Waiter& waiter : waiters) {
    if (now < waiter.since + patience_ || spared_until_.contains(waiter.spec.id())) continue;
    auto same_pod = [&](const Hold& hold) { return hold.spec.group() == waiter.spec.group(); };
    Victim victim{node_.PodOf(waiter.spec), waiter.spec};
    if (victim.pod.ending || std::ranges::any_of(holds_, same_pod)) continue;
    const absl::Status evictable = CheckEvictable(victim.pod, waiter, stop);
    if (evictable.ok()) return victim;
    Spare(now, victim, evictable);
  }
  return std::nullopt;
}

absl::Status Evictor::CheckEvictable(const Pod& pod, const Waiter& waiter,
                                     const std::stop_token& stop) const {
  const auto earlier = first_evicted_.find(pod.controller.uid);
  if (earlier != first_evicted_.end() && waiter.since >= earlier->second) {
    return absl::FailedPreconditionError(
        "its controller's pod was evicted before, and the scheduler chose this node again");
  }
  RETURN_IF_ERROR(CheckReplaceable(api_, pod, stop));
  // Nothing is withdrawn for an eviction that would be refused.
  return Evict(api_, pod, /*dry_run=*/true, stop);
}

void Evictor::EaseHolds(absl::Time now, const std::vector<Grant>& grants,
                        const v1::Status& status) {
  std::erase_if(holds_,
                [&](const Hold& hold) { return now >= hold.until || Fits(hold.spec, status); });
  if (holds_.empty()) {
    held_most_ = Pressure::kNone;
    return;
  }
  // Smaller pods may fill the node: as they arrive, the same room is offered again.
  const int room = std::ranges::min(holds_, {}, &Hold::pod_tokens).pod_tokens - 1;
  held_most_ = std::max(held_most_, CountKept(grants, "") + room);
}

absl::Status Evictor::PushOut(absl::Time now, Victim& victim, const std::vector<Grant>& grants,
                              const std::stop_token& stop) {
  const v1::SliceSpec& spec = victim.spec;
  const int step = CountTokens(grants, [&](const Grant& grant) { return grant.id == spec.id(); });
  if (step == 0) return absl::OkStatus();  // It is gone, and about to leave the line.
  const int pod_tokens =
      CountTokens(grants, [&](const Grant& grant) { return grant.pod_uid == spec.group(); });
  const int goal = CountKept(grants, spec.group()) + pod_tokens - 1;
  ASSIGN_OR_RETURN(const int shown,
                   ReadAllocatable(api_, node_name_, ResourceName(node_.domain), stop));
  victim.most = std::max(goal, shown - step);
  if (shown > goal || offers_.Count().offered > goal) return absl::OkStatus();

  RETURN_IF_ERROR(Evict(api_, victim.pod, /*dry_run=*/false, stop));
  ++evictions_;
  node_.events.Record(
      Event::Warning(victim.pod, spec.tenant().container(), "EvictedForMemory",
                     absl::StrCat("evicted after more than ", absl::FormatDuration(patience_),
                                  " of waiting for GPU memory on ", node_name_,
                                  ", so that its replacement can go to another node")));
  first_evicted_.try_emplace(victim.pod.controller.uid, now);
  held_most_ = std::min(held_most_, goal);
  holds_.push_back({spec, pod_tokens, now + kHoldTime});
  victim_.reset();
  return absl::OkStatus();
}

int Evictor::CountKept(const std::vector<Grant>& grants, const std::string& pod_uid) const {
  std::set<std::string> leaving = {pod_uid};
  for (const Hold& hold : holds_) leaving.insert(hold.spec.group());
  return CountTokens(grants, [&](const Grant& grant) { return !leaving.contains(grant.pod_uid); });
}

void Evictor::Spare(absl::Time now, const Victim& victim, const absl::Status& why) {
  spared_until_[victim.spec.id()] = now + kRetryInterval;
  node_.events.Record(Event::Warning(victim.pod, victim.spec.tenant().container(),
                                     "WaitingForMemory",
                                     "stays in line and is not evicted: " + Message(why)));
}

void Evictor::Forget(absl::Time now, const std::vector<Waiter>& waiters) {
  std::erase_if(spared_until_, [&](const auto& entry) { return entry.second <= now; });
  std::erase_if(first_evicted_, [&](const auto& entry) {
    return now >= entry.second + kMemory && std::ranges::none_of(waiters, [&](const Waiter& w) {
             return node_.PodOf(w.spec).controller.uid == entry.first;
           });
  });
}

}  // namespace gpuslice::plugin
