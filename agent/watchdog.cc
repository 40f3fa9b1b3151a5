#include "agent/watchdog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"

namespace gpuslice {
namespace {

// NVML lists a process for a moment after its slice has seen it end.
constexpr std::chrono::milliseconds kStrangerGrace(300);
// Covers what shows in neither the free memory nor the books, such as a new peak inside an arena.
constexpr std::chrono::seconds kLongestRest(2);

}  // namespace

bool Watchdog::Due(Card& card) {
  const Round& last = rounds_[&card];
  return card.TakeStirred() || host_.Now() - last.at >= kLongestRest ||
         card.device().FreeMemory() != last.free;
}

void Watchdog::Check(Card& card, std::span<const Tenant> tenants) {
  Round& round = rounds_[&card];
  // Read first, so that whatever the sample misses makes the next round due.
  round.free = card.device().FreeMemory();
  const std::optional<ProcessMemory> sample = card.device().Processes();
  if (!sample) return card.Stir();
  round.at = host_.Now();
  std::set<pid_t>& seen = round.seen;
  std::set<pid_t> unclaimed;
  for (const auto& [pid, used] : *sample) {
    unclaimed.insert(pid);
    if (seen.contains(pid)) continue;
    if (Slice* home = FindHome(pid, tenants)) home->Adopt(pid);
  }
  seen = unclaimed;

  Bytes accounted = card.pooled();
  for (const Tenant& tenant : tenants) accounted += tenant.slice->Observe(card, *sample, unclaimed);

  int kills = 0;
  std::map<pid_t, Stranger>& strangers = round.strangers;
  std::erase_if(strangers, [&](const auto& entry) { return !unclaimed.contains(entry.first); });
  for (pid_t pid : unclaimed) {
    Stranger& stranger = strangers.try_emplace(pid, Stranger{host_.Now()}).first->second;
    if (stranger.handled) continue;
    card.Stir();
    seen.erase(pid);  // Its slice may be newer than this round's list of tenants.
    if (host_.Now() - stranger.since < kStrangerGrace) continue;
    stranger.handled = true;
    kills += Confront(pid, sample->at(pid), card);
  }

  const Bytes total = card.device().info().total;
  const Bytes in_use = total - card.device().FreeMemory().value_or(total);
  absl::MutexLock lock(&mutex_);
  Findings& findings = findings_[&card];
  findings.unaccounted = std::max<Bytes>(in_use - accounted, 0);
  findings.strangers = static_cast<int>(
      std::ranges::count_if(strangers, [](const auto& entry) { return entry.second.handled; }));
  findings.kills += kills;
}

Slice* Watchdog::FindHome(pid_t pid, std::span<const Tenant> tenants) const {
  auto find = [&](auto matches) -> Slice* {
    const auto at = std::ranges::find_if(tenants, matches);
    return at != tenants.end() ? at->slice : nullptr;
  };
  if (const std::string id = host_.MountedSlice(pid); !id.empty()) {
    return find([&](const Tenant& tenant) { return tenant.slice->id() == id; });
  }
  for (pid_t ancestor : host_.Lineage(pid)) {
    auto owns = [&](const Tenant& tenant) {
      return tenant.owner.pid == ancestor && host_.Alive(tenant.owner);
    };
    if (Slice* home = find(owns)) return home;
  }
  return nullptr;
}

bool Watchdog::Confront(pid_t pid, Bytes used, const Card& card) {
  const std::optional<ProcessId> process = host_.Identify(pid);
  const std::string what = absl::StrCat(host_.Describe(pid), " uses ", FormatSize(used), " on ",
                                        card.uuid(), " without a slice there");
  const bool killed = kill_strangers_ && process && host_.InPod(pid) && host_.Kill(*process);
  if (killed) {
    events_.Publish({"", "KilledWithoutSlice", "killed because " + what, true});
  } else {
    events_.Publish({"", "ProcessWithoutSlice", what, true});
  }
  return killed;
}

Watchdog::Findings Watchdog::FindingsOn(const Card& card) const {
  absl::MutexLock lock(&mutex_);
  const auto at = findings_.find(&card);
  return at == findings_.end() ? Findings{} : at->second;
}

}  // namespace gpuslice
