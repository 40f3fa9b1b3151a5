#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "agent/slice/state.h"
#include "agent/slice/usage.h"
#include "base/mutex.h"

namespace gpuslice {

// What slices that are being replaced have on one card.
struct ReplacedMemory {
  Bytes size = 0;
  Bytes sold = 0;    // As in Card::Reserve.
  Bytes leased = 0;  // In named buffers, or mapped by their siblings.
};
using ReplacedByCard = std::map<const Card*, ReplacedMemory>;

// One budget and the processes that draw on it, behind a lock of their own, so that one slice's
// driver calls hold up no other. It knows no sockets and never waits. Thread-safe.
class Slice {
 public:
  Slice(SliceContext context, SliceConfig config, Budget::Shares shares);
  ~Slice() { End(); }

  const SliceContext& context() const { return context_; }
  const std::string& id() const { return context_.id; }

  // Lets `use` work on the slice's parts.
  template <typename Use>
  void Locked(Use use) {
    const Lock lock(mutex_);
    const auto before = Milestones();
    use(state_);
    state_.publisher.Publish();
    if (Milestones() != before) SaveUsage();
  }

  // Changes the size wholly or not at all. See Reclaimer::MakeRoomToShrink for `last_try`.
  absl::Status Resize(std::optional<Bytes> bytes, std::optional<Bytes> max_bytes, bool last_try);

  // Charges `pid`, which has GPU memory without having connected, to this slice.
  absl::Status Adopt(pid_t pid);
  bool Has(const ProcessId& id);

  // The slice's part of a watchdog round, given a recent sample of `card`. Removes its own
  // processes from `unowned`, and returns what it accounts for on the card.
  Bytes Observe(const Card& card, const ProcessMemory& sample, std::set<pid_t>& unowned);

  // If no process lives, refuses any from now on and returns true.
  bool CloseIfEmpty();
  void Reopen();
  // Ends a closed slice's named buffers. Returns false while a sibling still maps its memory.
  bool RemoveBuffers();
  // Gives all its memory back now, whoever still refers to the slice.
  void End();

  // Adds what this closed slice has to `memory`.
  void AddReplacedMemory(ReplacedByCard& memory);
  // Takes over what closed slices have on this one's GPUs, and gives back what exceeds its size.
  // Until then its shares need have only what theirs lack. Their leases must fit.
  void TakeOver(std::span<Slice* const> replaced);

  // Never waits for the driver: during a driver call it returns the figures from before.
  SliceUsage Usage();

 private:
  // What Usage must show at once, however busy the slice is.
  std::pair<int64_t, uint64_t> Milestones() const GPUSLICE_REQUIRES(mutex_) {
    return {state_.budget.resize_attempts(), state_.processes.sessions()};
  }
  void SaveUsage() GPUSLICE_REQUIRES(mutex_);

  const SliceContext context_;
  Mutex mutex_;
  SliceState state_ GPUSLICE_GUARDED_BY(mutex_);

  Mutex usage_mutex_ GPUSLICE_ACQUIRED_AFTER(mutex_);
  SliceUsage usage_ GPUSLICE_GUARDED_BY(usage_mutex_);
};

}  // namespace gpuslice
