#include "agent/slice/reclaimer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/slice/decisions.h"
#include "base/layout.h"
#include "common/size.h"

namespace gpuslice {
namespace {

// A process that hasn't answered a recall in this time can't, and isn't waited for.
constexpr std::chrono::seconds kRecallPatience(1);
// After this the agent looks whether it has been stopped.
constexpr std::chrono::milliseconds kPromptAnswer(2);
constexpr auto kLongestExit = 5 * kExitPatience;

}  // namespace

wire::Result Reclaimer::MakeRoom(Share& share, Share::Need need, uint32_t flags, pid_t asking) {
  const wire::Result result = TryToMakeRoom(share, need, flags, asking);
  if (result == wire::Result::kOk ||
      (result != wire::Result::kRetry && (flags & wire::kTrial) == 0))
    share.EndNeed(need.bytes);
  return result;
}

wire::Result Reclaimer::TryToMakeRoom(Share& share, Share::Need need, uint32_t flags,
                                      pid_t asking) {
  share.Balance(host_.Now());
  if (need.bytes <= share.Free()) return wire::Result::kOk;
  share.NoteNeed(need, host_.Now());
  processes_.ReapThoroughly(asking);
  processes_.Measure(share);
  const Bytes shortfall = need.bytes - share.Free();
  if (shortfall <= 0) return wire::Result::kOk;
  if ((flags & wire::kTrial) != 0) return wire::Result::kOutOfMemory;

  const Bytes coming = (flags & wire::kLastTry) != 0 ? 0 : ComingBack(share);
  // Growth for chunks stays, so it is only for what the caches lack. That for a loan is trimmed.
  if (coming < shortfall) budget_.GrowOnDemand(shortfall - (need.for_loan ? 0 : coming));
  if (need.bytes <= share.Free()) return wire::Result::kOk;
  if (!ShouldWaitForCaches(need.bytes - share.Free(), coming, budget_.Growable(),
                           (flags & wire::kUpTo) != 0))
    return wire::Result::kOutOfMemory;
  Recall(share);
  return wire::Result::kRetry;
}

absl::Status Reclaimer::MakeRoomToShrink(Bytes each, bool last_try) {
  if (each >= budget_.shares()[0]->size()) return absl::OkStatus();
  processes_.ReapThoroughly();
  for (const auto& share : budget_.shares()) {
    processes_.Measure(*share);
    const Bytes needed = share->Needed();
    if (needed <= each) continue;
    const Bytes live = needed - ComingBack(*share);
    if (live <= each && !last_try) {
      share->NoteNeed({.bytes = share->size() - each + share->Slack()}, host_.Now());
      Recall(*share);
      return absl::UnavailableError("waiting for cached memory");
    }
    return absl::FailedPreconditionError(absl::StrCat(
        FormatSize(live > each ? live : needed), " is in use on ", share->card().uuid(),
        "; free memory in the program first (in PyTorch, torch.cuda.empty_cache())"));
  }
  return absl::OkStatus();
}

void Reclaimer::ReadGauges() {
  for (auto& [pid, process] : processes_) {
    // What can't be recalled isn't free. A forked child keeps its dead parent's memory for good.
    const bool deaf = !process.connected() && host_.Now() - process.since >= kLongestExit;
    const std::optional<wire::Gauges> gauges = deaf ? wire::Gauges{} : process.ReadGauges();
    if (!gauges) continue;
    Bytes returnable = 0;
    for (size_t i = 0; i < budget_.shares().size(); ++i) {
      Account& account = budget_.shares()[i]->loans()[pid];
      const Bytes lent = account.loans.lent + account.loans.unlisted;
      account.unused =
          std::clamp<Bytes>(gauges->gpus[i].unused, 0, account.leased + account.stranded_bytes);
      account.cached = std::clamp<Bytes>(gauges->gpus[i].cached, 0, account.unused);
      account.arriving = std::clamp<Bytes>(gauges->arriving[i], 0, account.leased);
      account.trimmable = std::clamp<Bytes>(gauges->loans[i].trimmable, 0, lent);
      account.cached_loans = std::clamp<Bytes>(gauges->freed[i].cached, 0, lent);
      account.unused_loans = account.cached_loans + std::clamp<Bytes>(gauges->freed[i].pooled, 0,
                                                                      lent - account.cached_loans);
      const Bytes exported = std::clamp<Bytes>(gauges->loans[i].exported, 0, lent + account.leased);
      if (std::exchange(account.exported, exported) != exported) account.closed = 0;
      returnable += account.Returnable();
    }
    const bool answered =
        std::exchange(process.recalls_answered, gauges->recalls) != gauges->recalls;
    if (answered || returnable == 0) process.NoteRecallAnswered();
  }
}

Bytes Reclaimer::ComingBack(Share& share) {
  ReadGauges();
  const Time now = host_.Now();
  Bytes bytes = share.loans().Protected();
  for (const auto& [pid, process] : processes_) {
    Account& account = share.loans()[pid];
    if (process.exports != nullptr && account.exported > 0) {
      const Bytes held = process.exports->HeldOn(share.card().uuid()).value_or(account.exported);
      account.closed = std::max<Bytes>(account.exported - held, 0);
    }
    if (!process.connected()) {
      if (process.has_shim() && now - process.since < kLongestExit)
        bytes += account.leased + account.Charge();
    } else if (now - process.recalled_at.value_or(now) < kRecallPatience) {
      bytes += account.Returnable();
    }
  }
  return bytes;
}

void Reclaimer::Recall(Share& share) {
  publisher_.Publish();
  const Time now = host_.Now();
  for (auto& [pid, process] : processes_) {
    const bool returnable = share.loans()[pid].Returnable() > 0;
    if (share.LiveOverdraft() > 0) {
      process.Send(wire::Order::kOverLimit);
    } else if (returnable) {
      process.Send(wire::Order::kRecall);
    }
    if (!returnable) continue;
    if (!process.recalled_at) process.recalled_at = now;
    // A long answer outlasts its waker.
    const bool waking = process.waker.joinable() && now - process.woken_at < kRecallPatience;
    if (waking || now - *process.recalled_at < kPromptAnswer) continue;
    process.waker = {};
    process.waker = host_.RunThreadOfStopped(process.id, layout::kShimThread, kRecallPatience);
    process.woken_at = now;
  }
}

}  // namespace gpuslice
