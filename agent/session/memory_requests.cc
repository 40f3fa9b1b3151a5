#include "agent/session/memory_requests.h"

#include <algorithm>

namespace gpuslice {

using wire::Result;

Result HandleTake(const Request& request) {
  if (request.head.bytes == 0) return Result::kInvalid;
  const Bytes amount = RoundUp(request.head.bytes, kPage);
  Share& share = request.share;
  const uint32_t flags = request.head.flags & ~wire::kUpTo;
  const Result room =
      request.slice.reclaimer.MakeRoom(share, {amount + share.Slack()}, flags, request.pid);
  if (room != Result::kOk) return room;
  if (share.Idle() < amount) {
    const bool wait = share.Recovering(request.now()) && (flags & wire::kLastTry) == 0;
    return wait ? Result::kRetry : Result::kOutOfMemory;
  }
  request.reply.chunks = share.Take(amount, request.head.used);
  for (const Lease& chunk : request.reply.chunks)
    request.slice.processes.AddLease(request.pid, share, chunk);
  return Result::kOk;
}

Result HandleFetch(const Request& request) {
  std::optional<std::vector<Lease>> leases = request.NamedLeases();
  if (!leases) return Result::kNotFound;
  request.reply.chunks = *std::move(leases);
  return Result::kOk;
}

Result HandleReturn(const Request& request) {
  Account& account = request.account();
  for (const wire::Entry& entry : request.message.entries) {
    if (request.slice.processes.RemoveLease(request.pid, entry.id)) continue;
    if (const auto stranded = account.stranded.extract(entry.id))
      account.stranded_bytes -= stranded.mapped();
  }
  request.process.recalled_at.reset();  // An answer may take several messages.
  request.share.Balance(request.now());
  return Result::kOk;
}

Result HandleClaim(const Request& request) {
  Account& account = request.account();
  const Bytes most = request.share.card().device().info().total;
  for (const wire::Entry& entry : request.message.entries) {
    if (const auto at = request.process.leases.find(entry.id); at != request.process.leases.end()) {
      at->second.declared = true;
    } else if ((request.head.flags & wire::kImported) == 0) {
      if (entry.bytes < kPage || account.stranded_bytes + entry.bytes > most)
        return Result::kInvalid;
      if (account.stranded.emplace(entry.id, entry.bytes).second)
        account.stranded_bytes += entry.bytes;
    }
  }
  request.slice.processes.Measure(request.share);
  return Result::kOk;
}

// Takes back what the process gave up while it had no connection, or never learned that it had.
Result HandleClaimed(const Request& request) {
  std::vector<uint64_t> undeclared;
  for (const auto& [chunk, held] : request.process.leases) {
    if (!held.declared) undeclared.push_back(chunk);
  }
  for (const uint64_t chunk : undeclared) request.slice.processes.RemoveLease(request.pid, chunk);
  request.slice.budget.Balance();
  return Result::kOk;
}

Result HandleBorrow(const Request& request) {
  Share& share = request.share;
  Budget& budget = request.slice.budget;
  const uint32_t flags = request.head.flags;
  const bool up_to = (flags & wire::kUpTo) != 0;
  Bytes amount = RoundUp(request.head.bytes, kPage);
  request.account().Restate(request.head.loans, request.now());

  // Calls of unknown cost are what the slack is for.
  const Bytes size_before = share.size();
  const Result room = request.slice.reclaimer.MakeRoom(
      share, {amount + (up_to ? 0 : share.Slack()), /*for_loan=*/true}, flags, request.pid);
  if (room != Result::kOk) {
    if (room == Result::kRetry || !up_to || (flags & wire::kTrial) != 0) return room;
    const Bytes growable = budget.Growable();
    if (growable > 0 && growable < amount - share.Free()) budget.GrowOnDemand(growable);
    amount = std::min(amount, RoundDown(share.Free(), kPage));
    if (amount <= 0) return room;
  }
  Account& account = request.account();
  account.loans.open += amount;
  account.opened_at = request.now();
  if (share.size() > size_before) budget.NoteGrowthForLoan(size_before);
  share.Balance(request.now());
  request.slice.processes.Record(request.pid);
  request.reply.message.head.bytes = amount;
  request.reply.frees_memory = true;
  return Result::kOk;
}

Result HandleSettle(const Request& request) {
  // No call takes more than this without a loan, so a process that announces more isn't believed.
  constexpr Bytes kMostAnnounced = 512_MiB;
  SliceState& slice = request.slice;
  Share& share = request.share;
  Account& account = request.account();
  if (request.head.loans.lent < account.loans.lent) request.process.recalled_at.reset();
  account.Restate(request.head.loans, request.now());
  account.suspended = (request.head.flags & wire::kSuspended) != 0;
  slice.processes.Measure(share);
  uint32_t& flags = request.reply.message.head.flags;
  if (share.LostMemorySince(account.opened_at)) flags |= wire::kContended;
  if (share.card().Unsettled(request.now())) flags |= wire::kUnsettled;
  if (share.Free() < 0) {
    slice.reclaimer.ReadGauges();
    slice.reclaimer.Recall(share);
    const Bytes over = share.LiveOverdraft();
    if (over > 0 && !slice.budget.GrowOverExcess(share, over, 0)) flags |= wire::kOverLimit;
    if ((flags & wire::kOverLimit) == 0 && share.Free() < 0 && slice.reclaimer.ExpectsCaches(share))
      flags |= wire::kRecalling;
    if ((request.head.flags & wire::kAnnounced) != 0 && over <= kMostAnnounced)
      account.accepted = account.Charge();
  }
  slice.processes.Record(request.pid);
  slice.budget.ShrinkAfterLoans();
  return Result::kOk;
}

}  // namespace gpuslice
