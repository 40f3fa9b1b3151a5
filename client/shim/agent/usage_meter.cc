#include "client/shim/agent/usage_meter.h"

#include <sys/mman.h>

#include <algorithm>
#include <thread>

namespace gpuslice::shim {
namespace {

using wire::LoadWord;
using wire::UsagePage;

template <typename Shared>
Shared* MapShared(int fd) {
  void* mapped = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  return mapped == MAP_FAILED ? nullptr : static_cast<Shared*>(mapped);
}

}  // namespace

UsageMeter::~UsageMeter() {
  if (gauges_ != nullptr) munmap(gauges_, sizeof(wire::Gauges));
  if (page_ != nullptr) munmap(page_, sizeof(UsagePage));
}

bool UsageMeter::MakeGauges() {
  gauges_fd_ =
      PrivateFd::Open([] { return UniqueFd(memfd_create("gpuslice-gauges", MFD_CLOEXEC)); });
  if (gauges_fd_.valid() && ftruncate(gauges_fd_.get(), sizeof(wire::Gauges)) == 0)
    gauges_ = MapShared<wire::Gauges>(gauges_fd_.get());
  return gauges_ != nullptr;
}

void UsageMeter::Attach(int page_fd, size_t slot) {
  UsagePage* page = slot < UsagePage::kSlots ? MapShared<UsagePage>(page_fd) : nullptr;
  if (page == nullptr) return;
  slot_ = &page->slots[slot];
  for (size_t gpu = 0; gpu < wire::kMaxGpus; ++gpu) {
    for (const Cache cache : {kArena, kLoans, kPools})
      wire::StoreWord(page->slots[slot].unused[gpu][cache], LoadWord(GaugeOf(gpu, cache)));
  }
  page_ = page;
}

std::optional<UsageMeter::Usage> UsageMeter::ReadUsage(size_t gpu) const {
  // A return takes milliseconds, unless its process has been stopped.
  for (int tries = 0; tries < 100; ++tries) {
    UsagePage* page = page_;
    if (page == nullptr || LoadWord(page->complete) == 0) break;
    const std::span slots(page->slots,
                          std::min<size_t>(LoadWord(page->slots_used), UsagePage::kSlots));
    int64_t returning = 0;
    for (UsagePage::Slot& slot : slots) returning -= LoadWord(slot.returns_ended);
    const Bytes size = LoadWord(page->gpus[gpu].size);
    Bytes used = LoadWord(page->gpus[gpu].used);
    for (UsagePage::Slot& slot : slots) {
      for (Bytes& unused : slot.unused[gpu]) used -= LoadWord(unused);
      returning += LoadWord(slot.returns_begun);
    }
    if (returning == 0) return Usage{size, std::min(std::max<Bytes>(used, 0), size)};
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  return std::nullopt;
}

std::optional<Bytes> UsageMeter::Room(size_t gpu) const {
  UsagePage* page = page_;
  return page != nullptr ? std::optional(LoadWord(page->gpus[gpu].room)) : std::nullopt;
}

std::optional<Bytes> UsageMeter::Shortfall(size_t gpu) const {
  UsagePage* page = page_;
  return page != nullptr ? std::optional(LoadWord(page->gpus[gpu].shortfall)) : std::nullopt;
}

}  // namespace gpuslice::shim
