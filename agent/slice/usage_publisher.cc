#include "agent/slice/usage_publisher.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "protocol/shared_word.h"

namespace gpuslice {

using wire::StoreWord;
using wire::UsagePage;

UsagePublisher::~UsagePublisher() {
  if (page_ != nullptr) munmap(page_, sizeof(UsagePage));
}

bool UsagePublisher::MakePage() {
  UniqueFd file(memfd_create("gpuslice-usage", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // If a tenant could shorten it, the next write would kill the agent.
  if (!MayKeep(file.get(), FdUse::kConnection) || ftruncate(file.get(), sizeof(UsagePage)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return false;
  }
  void* page = mmap(nullptr, sizeof(UsagePage), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) return false;
  page_ = static_cast<UsagePage*>(page);
  file_ = std::move(file);
  return true;
}

int UsagePublisher::Join(Process& process) {
  if (page_ == nullptr && !MakePage()) return -1;
  Publish();
  for (size_t slot = 0; slot < taken_.size() && !process.slot; ++slot) {
    if (!taken_[slot]) process.slot = slot;
  }
  return process.slot ? file_.get() : -1;
}

bool UsagePublisher::IsMidReturn(Time now) {
  const bool returning =
      page_ != nullptr && std::ranges::any_of(processes_, [&](const auto& entry) {
        const Process& process = entry.second;
        if (!process.slot || !process.connected()) return false;
        UsagePage::Slot& slot = page_->slots[*process.slot];
        return wire::LoadWord(slot.returns_begun) != wire::LoadWord(slot.returns_ended);
      });
  returning_since_ = returning ? std::optional(returning_since_.value_or(now)) : std::nullopt;
  return_is_stuck_ = returning && now - *returning_since_ >= std::chrono::milliseconds(100);
  return returning && !return_is_stuck_;
}

void UsagePublisher::Publish() {
  if (page_ == nullptr) return;
  bool complete = !return_is_stuck_;
  size_t slots_used = 0;
  decltype(taken_) taken;
  for (const auto& [pid, process] : processes_) {
    complete &= process.slot && process.connected();
    if (!process.slot) continue;
    taken.set(*process.slot);
    slots_used = std::max(slots_used, *process.slot + 1);
  }
  const auto vacated = std::exchange(taken_, taken) & ~taken;
  for (size_t slot = 0; vacated.any() && slot < vacated.size(); ++slot) {
    if (vacated[slot]) page_->slots[slot] = {};
  }
  for (size_t gpu = 0; gpu < budget_.shares().size(); ++gpu) {
    const Share& share = *budget_.shares()[gpu];
    UsagePage::Gpu& figures = page_->gpus[gpu];
    StoreWord(figures.size, share.size());
    StoreWord(figures.used, share.UsedOrCached());
    StoreWord(figures.room, share.Free() - share.Slack());
    StoreWord(figures.shortfall, share.Shortfall());
  }
  StoreWord(page_->slots_used, static_cast<int64_t>(slots_used));
  StoreWord(page_->complete, complete && !processes_.empty() ? 1 : 0);
}

}  // namespace gpuslice
