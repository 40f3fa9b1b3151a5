#include "agent/slice/process_table.h"

#include <algorithm>

#include "agent/slice/decisions.h"

namespace gpuslice {

Process* ProcessTable::Find(pid_t pid) {
  const auto at = processes_.find(pid);
  return at == processes_.end() ? nullptr : &at->second;
}

Process* ProcessTable::Find(const Peer& peer) {
  Process* process = peer.session != 0 ? Find(peer.pid) : nullptr;
  return process != nullptr && process->session == peer.session ? process : nullptr;
}

Process& ProcessTable::Connect(Peer& peer, std::optional<ProcessId> id, uint64_t token) {
  peer.session = ++sessions_;
  if (!id) {
    const auto known = std::ranges::find_if(processes_, [&](const auto& entry) {
      return entry.first < 0 && entry.second.token == token;
    });
    peer.pid = known != processes_.end() ? known->first : -static_cast<pid_t>(peer.session);
  }
  // A new token under an old pid is a new program.
  if (const Process* old = Find(peer.pid); old != nullptr && old->has_shim() && old->token != token)
    Remove(peer.pid);
  Process& process = processes_[peer.pid];
  process.id = id.value_or(ProcessId{});
  process.token = token;
  process.session = peer.session;
  process.recovered = false;
  for (auto& [chunk, held] : process.leases) held.declared = false;
  for (const auto& share : budget_.shares()) share->loans()[peer.pid].shimless = false;
  Record(peer.pid);
  return process;
}

void ProcessTable::Disconnect(const Peer& peer) {
  Process* process = Find(peer);
  if (process == nullptr) return;
  process->session = 0;
  process->since = context_.host.Now();
  process->orders.Reset();
  process->takes_turns.reset();
  budget_.MarkChanged();
}

void ProcessTable::Adopt(const ProcessId& id) {
  if (processes_.contains(id.pid)) return;
  processes_[id.pid] = {.id = id, .since = context_.host.Now()};
  for (const auto& share : budget_.shares()) share->loans()[id.pid].shimless = true;
}

void ProcessTable::Recover(const KeptProcess& kept) {
  const pid_t pid = kept.id.pid;
  if (kept.token == 0 || kept.gpus.size() != budget_.shares().size()) return;
  // Negative keys are made from session numbers, and must not be made again.
  sessions_ = std::max<int64_t>(static_cast<int64_t>(sessions_), -int64_t{pid});
  const Time now = context_.host.Now();
  processes_[pid] = {.id = kept.id, .token = kept.token, .since = now, .recovered = true};
  for (size_t i = 0; i < kept.gpus.size(); ++i) {
    Account& account = budget_.shares()[i]->loans()[pid];
    account = {.loans = kept.gpus[i].loans, .opened_at = now, .overhead = kept.gpus[i].overhead};
    account.accepted = account.Charge();
  }
  Record(pid);
}

// A connection closes before the driver has stopped its process's kernels, so the chunks are only
// taken back once the process is gone, or lives on without the GPU.
bool ProcessTable::Reap(bool check_connected, pid_t asking) {
  bool exiting = false;
  std::vector<pid_t> ended;
  for (auto& [pid, process] : processes_) {
    if (pid == asking || (process.connected() && !check_connected)) continue;
    if (HasEnded(process)) {
      ended.push_back(pid);
    } else if (!process.connected()) {
      auto lists_it = [key = pid](const auto& share) { return share->loans()[key].listed; };
      const Presence presence =
          JudgePresence({.absent_for = context_.host.Now() - process.since,
                         .has_shim = process.has_shim(),
                         .listed = std::ranges::any_of(budget_.shares(), lists_it),
                         .recovered = process.recovered,
                         .visible = pid > 0});
      if (presence == Presence::kGone) ended.push_back(pid);
      exiting |= presence == Presence::kExiting;
    }
  }
  for (const pid_t pid : ended) Remove(pid);
  if (!ended.empty()) budget_.Balance();
  return exiting;
}

// A forked child shares the driver's files, which keep all that its parent had on the GPU. NVML
// lists the parent until they are closed.
bool ProcessTable::HasEnded(Process& process) {
  // NVML is silent for longer only when the GPU is lost, and its slices must still be able to end.
  constexpr std::chrono::seconds kNvmlPatience(5);
  const Host& host = context_.host;
  const pid_t pid = process.id.pid;
  if (pid <= 0 || !host.Ended(process.id)) return false;
  if (host.Identify(pid).ok()) return true;  // NVML's figure is for a new process.
  bool unknown = false;
  for (const auto& share : budget_.shares()) {
    const std::optional<ProcessMemory> sample = share->card().device().Processes();
    if (sample && sample->contains(pid)) {
      process.unknown_since.reset();
      return false;
    }
    unknown |= !sample && (share->loans()[pid].listed || process.recovered);
  }
  if (!unknown) return true;
  if (!process.unknown_since) process.unknown_since = host.Now();
  return host.Now() - *process.unknown_since >= kNvmlPatience;
}

void ProcessTable::Remove(pid_t pid) {
  const Process& process = processes_.at(pid);
  context_.group->ForgetProcess(OwnerOf(process));
  for (const auto& share : budget_.shares()) {
    LoanBook& loans = share->loans();
    const Bytes exported = loans[pid].exported;
    loans.accounts().erase(pid);
    if (!process.has_shim()) share->NoteUntrackedMemory();
    if (process.exports == nullptr || loans.orphans().Add(process.exports, exported) == 0) continue;
    // Any of its chunks may be behind a dma-buf that lives on.
    for (const auto& [id, held] : process.leases) {
      if (held.share == share.get()) *held.chunk->exposed = true;
    }
  }
  processes_.erase(pid);
}

void ProcessTable::RemoveAll() {
  while (!processes_.empty()) Remove(processes_.begin()->first);
}

void ProcessTable::AddLease(pid_t pid, Share& share, const Lease& chunk) {
  const auto [at, added] =
      processes_.at(pid).leases.try_emplace(chunk->id, Process::HeldChunk{chunk, &share});
  at->second.declared = true;
  if (!added) return;
  share.loans()[pid].leased += chunk->size;
  context_.recorder->KeepLease(at->second.kept, pid, chunk->id);
}

bool ProcessTable::RemoveLease(pid_t pid, uint64_t chunk) {
  const auto held = processes_.at(pid).leases.extract(chunk);
  if (held.empty()) return false;
  held.mapped().share->loans()[pid].leased -= held.mapped().chunk->size;
  return true;
}

// The sample is taken under the slice's lock, so no loan opens or closes between it and the books.
void ProcessTable::Measure(Share& share) {
  std::vector<pid_t> changed;
  LoanBook& loans = share.loans();
  if (const auto sample = empty() ? std::nullopt : share.card().device().Processes()) {
    for (auto& [pid, account] : loans.accounts()) {
      const std::optional<Bytes> figure = MemoryOf(pid, *sample);
      if (account.SetOverhead(account.OverheadFor(figure), context_.host.Now()))
        changed.push_back(pid);
      account.listed = figure.has_value();
      account.ever_listed |= account.listed;
    }
  }
  loans.orphans().Recount();
  share.Balance(context_.host.Now());
  for (const pid_t pid : changed) {
    if (processes_.at(pid).has_shim()) Record(pid);
  }
}

void ProcessTable::Record(pid_t pid) {
  Process& process = processes_.at(pid);
  KeptProcess kept{{pid, process.id.start_time}, process.token};
  for (const auto& share : budget_.shares()) {
    const Account& account = share->loans()[pid];
    kept.gpus.push_back({account.loans, account.overhead - account.Unannounced()});
  }
  context_.recorder->KeepProcess(process.kept, kept);
}

}  // namespace gpuslice
