#include "agent/slice/slice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {

Slice::Slice(SliceContext context, SliceConfig config, Budget::Shares shares)
    : context_(std::move(context)), state_(context_, std::move(config), std::move(shares)) {
  const Lock lock(mutex_);
  SaveUsage();
}

absl::Status Slice::Resize(std::optional<Bytes> bytes, std::optional<Bytes> max_bytes,
                           bool last_try) {
  const Lock lock(mutex_);
  if (state_.closed) return absl::NotFoundError("the slice has ended");
  Budget& budget = state_.budget;
  const SliceSize size{bytes.value_or(budget.size().bytes),
                       max_bytes.value_or(budget.size().max_bytes)};
  absl::Status status =
      state_.reclaimer.MakeRoomToShrink(PerGpu(size.bytes, budget.shares().size()), last_try);
  if (absl::IsUnavailable(status)) return status;
  if (status.ok()) status = budget.SetSize(size);
  if (!status.ok()) {
    status = Annotate(status, absl::StrCat("cannot resize from ", FormatSize(budget.size().bytes),
                                           " to ", FormatSize(size.bytes)));
    budget.RefuseResize(Message(status));
  } else if (bytes) {
    budget.KeepGrowthForLoans();
  }
  SaveUsage();
  return status;
}

absl::Status Slice::Adopt(pid_t pid) {
  ASSIGN_OR_RETURN(const ProcessId id, context_.host.Identify(pid));
  const Lock lock(mutex_);
  if (!state_.closed) state_.processes.Adopt(id);
  return absl::OkStatus();
}

bool Slice::Has(const ProcessId& id) {
  const Lock lock(mutex_);
  const Process* process = state_.processes.Find(id.pid);
  return process != nullptr && process->id == id;
}

Bytes Slice::Observe(const Card& card, const ProcessMemory& sample, std::set<pid_t>& unowned) {
  const Lock lock(mutex_);
  Share* share = state_.budget.ShareOn(card.uuid());
  if (share == nullptr) return 0;
  if (state_.closed) return share->Idle() + share->Leased();
  for (const auto& [pid, process] : state_.processes) unowned.erase(pid);

  state_.enforcer.Check(*share, sample);
  state_.budget.ShrinkAfterLoans();
  share->MergeIdle();
  context_.recorder->Flush();
  SaveUsage();
  const bool all_known = std::ranges::all_of(state_.processes, [](const auto& entry) {
    return entry.second.connected() || entry.second.reported;
  });
  if (!all_known || share->Free() < 0 || share->Missing() > 0 || share->loans().Protected() > 0)
    state_.budget.MarkChanged();
  return share->Idle() + share->Leased() + share->loans().Lent();
}

bool Slice::CloseIfEmpty() {
  const Lock lock(mutex_);
  state_.processes.ReapThoroughly();
  return state_.closed = state_.processes.empty();
}

void Slice::Reopen() {
  const Lock lock(mutex_);
  state_.closed = false;
}

bool Slice::RemoveBuffers() {
  const Lock lock(mutex_);
  context_.group->ForgetSlice(context_.recorder.get());
  bool unmapped = true;
  for (const auto& share : state_.budget.shares()) {
    share->CollectReturns();
    unmapped &= share->Leased() == 0;
  }
  return unmapped;
}

void Slice::End() {
  const Lock lock(mutex_);
  state_.closed = true;
  state_.processes.RemoveAll();
  context_.group->ForgetSlice(context_.recorder.get());
  for (const auto& share : state_.budget.shares()) share->End();
  state_.publisher.Publish();
}

void Slice::AddReplacedMemory(ReplacedByCard& memory) {
  const Lock lock(mutex_);
  for (const auto& share : state_.budget.shares()) {
    share->CollectReturns();
    ReplacedMemory& on_card = memory[&share->card()];
    on_card.size += share->size();
    on_card.sold += share->sold();
    on_card.leased += share->Leased();
  }
}

void Slice::TakeOver(std::span<Slice* const> replaced) {
  const Lock lock(mutex_);
  for (Slice* old : replaced) {
    const Lock its_lock(old->mutex_);
    context_.group->TransferBuffers(old->context_.recorder.get(), context_.recorder.get());
    for (const auto& its_share : old->state_.budget.shares()) {
      if (Share* share = state_.budget.ShareOn(its_share->card().uuid())) share->Absorb(*its_share);
    }
  }
  state_.budget.ReturnSurplus();
  SaveUsage();
}

void Slice::SaveUsage() {
  state_.publisher.Publish();
  const Budget& budget = state_.budget;
  context_.seat->SetWeight(PerGpu(budget.size().bytes, budget.shares().size()));
  SliceUsage usage{.size = budget.size(),
                   .refusals = state_.out_of_memory_answers,
                   .resizes = budget.resizes(),
                   .kills = state_.enforcer.kills(),
                   .throttled = state_.limits.refused(),
                   .last_resize_error = budget.last_resize_error()};
  for (const auto& [pid, process] : state_.processes) {
    if (pid > 0) usage.pids.push_back(pid);
  }
  const Lock lock(usage_mutex_);
  for (size_t i = 0; i < budget.shares().size(); ++i) {
    const Share& share = *budget.shares()[i];
    const Bytes used = share.Used();
    const Bytes peak = std::max(usage_.gpus.empty() ? 0 : usage_.gpus[i].peak, used);
    usage.gpus.push_back(
        {share.card().uuid(), share.size(), used, share.loans().Lent(), peak, share.Missing()});
  }
  usage_ = std::move(usage);
}

SliceUsage Slice::Usage() {
  if (mutex_.try_lock()) {
    const Lock lock(mutex_, std::adopt_lock);
    state_.reclaimer.ReadGauges();
    SaveUsage();
  }
  const Lock lock(usage_mutex_);
  return usage_;
}

}  // namespace gpuslice
