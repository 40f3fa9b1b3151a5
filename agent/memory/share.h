#pragma once

#include <memory>
#include <vector>

#include "agent/hardware/host.h"
#include "agent/memory/card.h"
#include "agent/memory/loan_book.h"
#include "agent/memory/recorder.h"

namespace gpuslice {

// A slice's memory on one GPU. Every byte of its size is leased, charged in its loan book,
// or idle, and Balance() keeps the idle chunks equal to that remainder. Not thread-safe.
class Share {
 public:
  // Kept free in a slice that has a context, for the kernels that it loads later.
  static constexpr Bytes kSlack = 64_MiB;

  // Free memory that a request lacks, and that caches may give back.
  struct Need {
    Bytes bytes = 0;
    bool for_loan = false;
  };

  // Takes over a reservation of `size` on `card`, `sold` as in Card::Reserve, until End().
  Share(Card& card, Bytes size, Bytes sold, ChunkSet memory);
  Share(const Share&) = delete;
  ~Share() { End(); }

  // Gives the reservation back, and leaves a share of size 0.
  void End();

  void set_recorder(std::shared_ptr<Recorder> recorder) { recorder_ = std::move(recorder); }

  Card& card() const { return card_; }
  Bytes size() const { return size_; }
  Bytes sold() const { return sold_; }

  LoanBook& loans() { return loans_; }
  const LoanBook& loans() const { return loans_; }

  // Notes that a process may have left memory where the agent doesn't see it. From then on, and
  // while it has a process without the shim, it is refilled only as far as Card::SafeToRefill.
  void NoteUntrackedMemory() { has_untracked_memory_ = true; }

  // Memory that comes back for a loan isn't carved for a moment, since the driver would have to
  // clear it a second time.
  void NoteNeed(Need need, Time now);
  // Call it when a request for `bytes` has been granted, or refused for good.
  void EndNeed(Bytes bytes);
  // What the processes should give back at a recall.
  Bytes Shortfall() const { return std::max<Bytes>(std::max(need_.bytes, Slack()) - Free(), 0); }

  void CollectReturns();
  // Takes in returned chunks, frees what accounts were charged, and carves what they gave up.
  void Balance(Time now);
  void MergeIdle();

  // Neither leased nor charged; negative when the slice is over its size.
  Bytes Free() const { return size_ - leased_ - loans_.Charged(); }
  // The size below which it can't shrink just now.
  Bytes Needed() const { return size_ - Free() + Slack(); }
  Bytes Slack() const { return loans_.Sum(&Account::overhead) > 0 ? kSlack : 0; }
  // How far it would be over its size once its caches were back.
  Bytes LiveOverdraft() const {
    return std::max<Bytes>(-Free() - loans_.Sum(&Account::Returnable), 0);
  }
  // The part of that which its processes took without asking.
  Bytes Excess() const { return std::min(LiveOverdraft(), loans_.Sum(&Account::Excess)); }
  // What programs are told is in use.
  Bytes Used() const { return std::max<Bytes>(UsedOrCached() - loans_.Sum(&Account::Unused), 0); }
  Bytes UsedOrCached() const { return leased_ + loans_.Lent() + Slack(); }
  Bytes Idle() const { return idle_.bytes(); }
  Bytes Leased() const { return leased_; }
  // Free, but not in idle chunks.
  Bytes Missing() const { return std::max<Bytes>(RoundDown(Free(), kPage) - Idle(), 0); }
  // Whether something outside the slice has taken memory that the slice gave up, since `time`.
  bool LostMemorySince(Time time) const { return lost_at_ >= time; }
  // Whether missing memory may be expected back soon.
  bool Recovering(Time now) const;

  // Hands out at least `amount`, which must be idle, in at most wire::kMaxEntries chunks. Up to
  // `spares` more of exactly that size follow, if they are free and can be cut from the same chunk.
  std::vector<Lease> Take(Bytes amount, int64_t spares = 0);

  // Takes over a chunk of an earlier agent's. It is idle once the lease is dropped.
  Lease Recover(Chunk chunk) { return HandOut(std::move(chunk)); }

  // Adds reserved memory, or takes free memory out. The caller deals with the card.
  void Grow(Bytes amount, ChunkSet memory);
  ChunkSet Shrink(Bytes amount);
  // Adds the size, idle chunks and leases of `other`, which is on the same card and has no
  // accounts.
  void Absorb(Share& other);

 private:
  // Where leases end up, from any thread: a sibling slice may hold the last copy.
  struct Inbox {
    Mutex mutex;
    ChunkSet returned GPUSLICE_GUARDED_BY(mutex);
    Bytes closed GPUSLICE_GUARDED_BY(mutex) =
        0;  // Exposed chunks, which went to the driver instead.
  };

  void PublishDebts(Bytes overdraft, Bytes owed);
  bool MayHoldUntrackedMemory() const {
    return has_untracked_memory_ || loans_.Sum(&Account::shimless) > 0;
  }
  void HoldBack(Bytes bytes);
  Bytes Due() const { return Missing() - held_back_; }
  void Refill(Time now);
  void KeepIdle();
  Lease HandOut(Chunk chunk);

  Card& card_;
  std::shared_ptr<Recorder> recorder_ = std::make_shared<Recorder>();
  Bytes size_;
  Bytes sold_;
  ChunkSet idle_;
  Bytes leased_ = 0;
  // Its own comes first, and then those of the shares that it has absorbed.
  std::vector<std::shared_ptr<Inbox>> inboxes_ = {std::make_shared<Inbox>()};
  LoanBook loans_;
  bool has_untracked_memory_ = false;
  Need need_;
  Time needed_at_;
  Bytes held_back_ = 0;  // Of what is missing. The carver takes it for an open loan.
  // As the card was last told.
  Bytes overdraft_ = 0;
  Bytes owed_ = 0;
  std::optional<Time> missing_since_;
  std::optional<Time> lost_at_;
};

}  // namespace gpuslice
