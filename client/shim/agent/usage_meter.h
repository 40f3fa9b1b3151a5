#pragma once

#include <atomic>
#include <optional>

#include "client/shim/support/private_fd.h"
#include "protocol/shared_word.h"
#include "protocol/wire.h"

namespace gpuslice::shim {

// The memory that this process shares with the agent: its own wire::Gauges, and its slice's
// wire::UsagePage. Nothing here sends a message or takes a lock. Thread-safe, if each gauge has one
// writer at a time.
class UsageMeter {
 public:
  enum Cache { kArena, kLoans, kPools };
  struct Usage {
    Bytes size = 0;
    Bytes used = 0;
  };

  // Lives from before cached memory goes back to the agent until SetUnused has been told.
  class Returning {
   public:
    explicit Returning(UsageMeter& meter) : slot_(meter.slot_) {
      if (slot_ != nullptr) ++std::atomic_ref(slot_->returns_begun);
    }
    Returning(const Returning&) = delete;
    ~Returning() {
      if (slot_ != nullptr) ++std::atomic_ref(slot_->returns_ended);
    }

   private:
    wire::UsagePage::Slot* const slot_;
  };

  UsageMeter() = default;
  UsageMeter(const UsageMeter&) = delete;
  ~UsageMeter();

  // Call it first. Sets errno on failure.
  bool MakeGauges();
  int gauges_fd() const { return gauges_fd_.get(); }
  // Write to them with wire::StoreWord.
  wire::Gauges& gauges() { return *gauges_; }

  // Call these when a connection is made and lost.
  void Attach(int page_fd, size_t slot);
  void Detach() { page_ = nullptr; }

  // Tells the agent and the slice's other processes what a cache has that counts as free.
  void SetUnused(size_t gpu, Cache cache, Bytes bytes) {
    wire::StoreWord(GaugeOf(gpu, cache), bytes);
    if (wire::UsagePage::Slot* slot = slot_.load(std::memory_order_acquire))
      wire::StoreWord(slot->unused[gpu][cache], bytes);
  }

  // These return nullopt if only the agent knows. See wire::UsagePage::Gpu.
  std::optional<Usage> ReadUsage(size_t gpu) const;
  std::optional<Bytes> Room(size_t gpu) const;
  std::optional<Bytes> Shortfall(size_t gpu) const;

 private:
  Bytes& GaugeOf(size_t gpu, Cache cache) {
    if (cache == kArena) return gauges_->gpus[gpu].unused;
    return cache == kLoans ? gauges_->freed[gpu].cached : gauges_->freed[gpu].pooled;
  }

  PrivateFd gauges_fd_;
  wire::Gauges* gauges_ = nullptr;
  // An earlier agent's page stays mapped, since another thread may be using it.
  std::atomic<wire::UsagePage*> page_ = nullptr;
  std::atomic<wire::UsagePage::Slot*> slot_ = nullptr;
};

}  // namespace gpuslice::shim
