#include "agent/slice/watchdog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "common/status_macros.h"

namespace gpuslice {
namespace {

// NVML lists a process for a moment after its slice has seen it end.
constexpr std::chrono::milliseconds kUnownedGrace(300);
// Covers what shows in neither the free memory nor the books, such as a new peak inside an arena.
constexpr std::chrono::seconds kLongestRest(2);

}  // namespace

bool Watchdog::Due(Card& card) {
  const Round& last = rounds_[&card];
  return card.TakeChanged() || host_.Now() - last.at >= kLongestRest ||
         card.device().FreeMemory() != last.free;
}

void Watchdog::Check(Card& card, std::span<const Tenant> tenants) {
  Round& round = rounds_[&card];
  // Read first, so that whatever the sample misses makes the next round due.
  round.free = card.device().FreeMemory();
  const std::optional<ProcessMemory> sample = card.device().Processes();
  if (!sample) return card.MarkChanged();
  round.at = host_.Now();
  std::set<pid_t>& seen = round.seen;
  std::set<pid_t> unclaimed;
  for (const auto& [pid, used] : *sample) {
    if (!seen.contains(pid)) {
      // Its clients pay for it.
      const absl::StatusOr<bool> mps_server = host_.IsOwnMpsServer(pid);
      if (mps_server.value_or(false)) continue;
      const absl::StatusOr<Slice*> home = mps_server.ok() || absl::IsNotFound(mps_server.status())
                                              ? FindSlice(pid, tenants)
                                              : mps_server.status();
      const absl::Status placed = home.ok() && *home ? (*home)->Adopt(pid) : home.status();
      // It may be some slice's, so it counts as nobody's only once that can be read.
      if (!placed.ok() && !absl::IsNotFound(placed)) {
        card.MarkChanged();
        continue;
      }
    }
    unclaimed.insert(pid);
  }
  seen = unclaimed;

  Bytes accounted = card.pooled();
  for (const Tenant& tenant : tenants) accounted += tenant.slice->Observe(card, *sample, unclaimed);

  int kills = 0;
  std::map<pid_t, UnownedProcess>& unowned = round.unowned;
  std::erase_if(unowned, [&](const auto& entry) { return !unclaimed.contains(entry.first); });
  Bytes used_by_unowned = 0;
  for (pid_t pid : unclaimed) used_by_unowned += sample->at(pid);
  card.set_used_by_unowned(used_by_unowned);
  for (pid_t pid : unclaimed) {
    UnownedProcess& process_state =
        unowned.try_emplace(pid, UnownedProcess{host_.Now()}).first->second;
    if (process_state.handled) continue;
    card.MarkChanged();
    seen.erase(pid);  // Its slice may be newer than this round's list of tenants.
    if (host_.Now() - process_state.since < kUnownedGrace) continue;
    const absl::StatusOr<bool> killed = ReportOrKill(pid, sample->at(pid), card);
    process_state.handled = killed.ok();
    kills += killed.value_or(false);
  }

  const std::optional<Bytes> free = card.device().FreeMemory();
  const Lock lock(mutex_);
  Findings& findings = findings_[&card];
  if (free)
    findings.unaccounted = std::max<Bytes>(card.device().info().total - *free - accounted, 0);
  findings.unowned = static_cast<int>(
      std::ranges::count_if(unowned, [](const auto& entry) { return entry.second.handled; }));
  findings.kills += kills;
}

absl::StatusOr<Slice*> Watchdog::FindSlice(pid_t pid, std::span<const Tenant> tenants) const {
  auto find = [&](auto matches) -> Slice* {
    const auto at = std::ranges::find_if(tenants, matches);
    return at != tenants.end() ? at->slice : nullptr;
  };
  ASSIGN_OR_RETURN(const std::string id, host_.MountedSlice(pid));
  if (!id.empty()) return find([&](const Tenant& tenant) { return tenant.slice->id() == id; });
  ASSIGN_OR_RETURN(const std::vector<ProcessId> lineage, host_.Lineage(pid));
  for (const ProcessId& ancestor : lineage) {
    auto owns = [&](const Tenant& tenant) { return tenant.owner == ancestor; };
    if (Slice* home = find(owns)) return home;
  }
  return nullptr;
}

absl::StatusOr<bool> Watchdog::ReportOrKill(pid_t pid, Bytes used, const Card& card) {
  const absl::StatusOr<ProcessId> process = host_.Identify(pid);
  const absl::StatusOr<bool> in_pod = process.ok() ? host_.InPod(pid) : process.status();
  if (!in_pod.ok() && !absl::IsNotFound(in_pod.status())) return in_pod.status();
  const std::string what = absl::StrCat(host_.Describe(pid), " uses ", FormatSize(used), " on ",
                                        card.uuid(), " without a slice there");
  const bool killed = kill_unowned_ && in_pod.value_or(false) && host_.Kill(*process);
  if (killed) {
    events_.Publish({"", "KilledWithoutSlice", "killed because " + what, true});
  } else {
    events_.Publish({"", "ProcessWithoutSlice", what, true});
  }
  return killed;
}

Watchdog::Findings Watchdog::FindingsOn(const Card& card) const {
  const Lock lock(mutex_);
  const auto at = findings_.find(&card);
  return at == findings_.end() ? Findings{} : at->second;
}

}  // namespace gpuslice
