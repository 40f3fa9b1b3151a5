#include "plugin/slices/quota_book.h"

#include <algorithm>

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::plugin {
namespace {

constexpr absl::Duration kRetryInterval = absl::Seconds(10);
constexpr absl::Duration kReviewInterval = absl::Minutes(1);  // A quota may be made or changed.
constexpr absl::Duration kSweepInterval = absl::Minutes(2);
constexpr int kTries = 5;

bool SameSizes(const Growth& a, const Growth& b) {
  return a.target == b.target && a.ceiling == b.ceiling;
}

int64_t Most(const Growth& growth) { return std::max(growth.target, growth.ceiling); }

// Allows all of the request, or the target alone, or nothing.
Allowance Allow(const std::string& id, const Growth& growth, const std::vector<Quota>& quotas) {
  Allowance allowance{Most(growth)};
  for (const Quota& quota : quotas) {
    if (!quota.Covers(growth.pod) || allowance.gib == 0) continue;
    if (!quota.used) {
      return {0, absl::UnavailableError(absl::StrCat("the ResourceQuota ", Quote(quota.name),
                                                     " has yet to count its pods"))};
    }
    int64_t left = quota.hard - *quota.used;
    for (const auto& [other, charge] : quota.charges) left -= other == id ? 0 : charge.gib;
    if (allowance.gib <= left) continue;
    allowance = {
        growth.target <= left ? std::min(growth.target, allowance.gib) : 0,
        absl::ResourceExhaustedError(absl::StrCat(
            "the ResourceQuota ", Quote(quota.name), " of ", quota.hard, " GiB has ",
            std::max<int64_t>(left, 0), " GiB left for this container's ", growth.purpose))};
  }
  return allowance;
}

bool RaisesACharge(const std::string& id, const Pod& pod, int64_t gib,
                   const std::vector<Quota>& quotas) {
  return std::ranges::any_of(quotas, [&](const Quota& quota) {
    const auto charge = quota.charges.find(id);
    return quota.Covers(pod) && gib > (charge == quota.charges.end() ? 0 : charge->second.gib);
  });
}

}  // namespace

void QuotaBook::Ask(Growths growths) {
  const Lock lock(mutex_);
  asked_ = true;
  for (const auto& [id, before] : growths_) {
    const auto now = growths.find(id);
    const bool same_sizes = now != growths.end() && SameSizes(before, now->second);
    if (!same_sizes) allowances_.erase(id);
    if (!same_sizes || before.held != now->second.held) changed_.insert(before.pod.name_space);
  }
  for (const auto& [id, growth] : growths) {
    if (!growths_.contains(id)) changed_.insert(growth.pod.name_space);
  }
  growths_ = std::move(growths);
}

std::optional<Allowance> QuotaBook::AllowanceOf(const std::string& id) const {
  const Lock lock(mutex_);
  const auto found = allowances_.find(id);
  return found == allowances_.end() ? std::nullopt : std::optional(found->second);
}

bool QuotaBook::HasUnanswered() const {
  const Lock lock(mutex_);
  return allowances_.size() < growths_.size();
}

bool QuotaBook::TakeNews() {
  const Lock lock(mutex_);
  return std::exchange(news_, false);
}

absl::Status QuotaBook::Sync(absl::Time now, const std::stop_token& stop) {
  {
    const Lock lock(mutex_);
    if (!asked_) return absl::OkStatus();  // Until then, no charge is known to be stale.
    for (const std::string& name_space : std::exchange(changed_, {})) due_[name_space] = now;
  }
  absl::Status result;
  if (now >= next_sweep_) {
    result = Sweep(stop);
    next_sweep_ = now + (result.ok() ? kSweepInterval : kRetryInterval);
  }
  for (const auto& [name_space, due] : std::map(due_)) {
    if (now < due) continue;
    const absl::Status settled = Settle(name_space, stop);
    result.Update(settled);
    due_.erase(name_space);
    if (!settled.ok()) due_[name_space] = now + kRetryInterval;
    const Lock lock(mutex_);
    for (const auto& [id, growth] : growths_) {
      if (growth.pod.name_space != name_space) continue;
      const bool refused = allowances_.contains(id) && !allowances_[id].refusal.ok();
      absl::Time& next = due_.try_emplace(name_space, now + kReviewInterval).first->second;
      if (refused) next = now + kRetryInterval;
    }
  }
  return result;
}

absl::Status QuotaBook::Settle(const std::string& name_space, const std::stop_token& stop) {
  Growths growths;
  {
    const Lock lock(mutex_);
    for (const auto& entry : growths_) {
      if (entry.second.pod.name_space == name_space) growths.insert(entry);
    }
  }
  absl::StatusOr<Allowances> answers = ChargeQuotas(name_space, growths, stop);
  for (int i = 1; i < kTries && absl::IsAborted(answers.status()); ++i)
    answers = ChargeQuotas(name_space, growths, stop);

  const Lock lock(mutex_);
  for (const auto& [id, growth] : growths) {
    if (!growths_.contains(id) || !SameSizes(growth, growths_[id])) continue;
    if (!answers.ok() && allowances_.contains(id)) continue;
    const Allowance answer = answers.ok()
                                 ? answers->at(id)
                                 : Allowance{0, absl::UnavailableError(answers.status().message())};
    news_ |= !allowances_.contains(id) || allowances_[id] != answer;
    allowances_[id] = answer;
  }
  return answers.status();
}

absl::StatusOr<QuotaBook::Allowances> QuotaBook::ChargeQuotas(const std::string& name_space,
                                                              const Growths& growths,
                                                              const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(const std::vector<Quota> before, ListQuotas(api_, name_space, domain_, stop));
  std::vector<Quota> after = before;
  auto charge = [&](Quota& quota, const std::string& id, int64_t gib) {
    const Growth& growth = growths.at(id);
    quota.charges[id] = {std::max(gib, growth.held), growth.pod.name, node_name_};
    if (quota.charges[id].gib == 0 || !quota.Covers(growth.pod)) quota.charges.erase(id);
  };
  // What is no longer wanted goes back first, and the rest stays with those that have it.
  for (Quota& quota : after) {
    std::erase_if(quota.charges, [&](const auto& entry) {
      return entry.second.node == node_name_ && !growths.contains(entry.first);
    });
    for (const auto& [id, growth] : growths)
      charge(quota, id, std::min(quota.charges[id].gib, Most(growth)));
  }
  // Listing the pods is costly, so it is only done if a charge is about to rise.
  const bool any_rises = std::ranges::any_of(growths, [&](const auto& entry) {
    const Allowance allowance = Allow(entry.first, entry.second, after);
    return RaisesACharge(entry.first, entry.second.pod, allowance.gib, after);
  });
  if (any_rises) RETURN_IF_ERROR(RecountQuotas(api_, after, domain_, stop));
  Allowances allowances;
  for (const auto& [id, growth] : growths) {
    allowances[id] = Allow(id, growth, after);
    for (Quota& quota : after) charge(quota, id, allowances[id].gib);
  }
  for (size_t i = 0; i < before.size(); ++i)
    RETURN_IF_ERROR(WriteCharges(api_, before[i], after[i].charges, domain_, stop));
  return allowances;
}

// Finds what an earlier plugin on this node left. A node that has gone gives nothing back, so each
// plugin also checks one charge of another's: together they check as many as there are nodes.
absl::Status QuotaBook::Sweep(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<Quota> quotas, ListQuotas(api_, "", domain_, stop));
  std::vector<std::pair<const Quota*, std::string>> foreign;
  for (const Quota& quota : quotas) {
    for (const auto& [id, charge] : quota.charges) {
      if (charge.node == node_name_) {
        due_.try_emplace(quota.name_space, absl::InfinitePast());
      } else {
        foreign.emplace_back(&quota, id);
      }
    }
  }
  if (foreign.empty()) return absl::OkStatus();
  const auto& [quota, id] = foreign[random_() % foreign.size()];
  ASSIGN_OR_RETURN(const bool needed, HasPod(api_, *quota, quota->charges.at(id), stop));
  if (needed) return absl::OkStatus();
  Charges rest = quota->charges;
  rest.erase(id);
  return WriteCharges(api_, *quota, rest, domain_, stop);
}

}  // namespace gpuslice::plugin
