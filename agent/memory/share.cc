#include "agent/memory/share.h"

#include <algorithm>

namespace gpuslice {

using namespace std::chrono_literals;

Share::Share(Card& card, Bytes size, Bytes sold, ChunkSet memory)
    : card_(card),
      size_(size),
      sold_(sold),
      idle_(std::move(memory)),
      loans_(card.uuid(), card.carver()) {}

void Share::End() {
  PublishDebts(0, 0);
  HoldBack(0);
  if (size_ == 0 && sold_ == 0) return;
  CollectReturns();
  loans_.ProtectOpenLoans(Time(), 0);
  card_.Unreserve(std::exchange(size_, 0), std::exchange(sold_, 0), std::exchange(idle_, {}));
}

void Share::CollectReturns() {
  for (const std::shared_ptr<Inbox>& inbox : inboxes_) {
    const Lock lock(inbox->mutex);
    leased_ -= inbox->returned.bytes() + std::exchange(inbox->closed, 0);
    idle_.Add(std::exchange(inbox->returned, {}));
  }
}

void Share::PublishDebts(Bytes overdraft, Bytes owed) {
  card_.overdrafts().Change(std::exchange(overdraft_, overdraft), overdraft);
  card_.AddOwed(owed - std::exchange(owed_, owed));
}

void Share::NoteNeed(Need need, Time now) {
  need_ = need;
  needed_at_ = now;
}

void Share::EndNeed(Bytes bytes) {
  if (bytes >= need_.bytes) need_ = {};
}

void Share::HoldBack(Bytes bytes) {
  card_.carver().AddOpenLoans(bytes - std::exchange(held_back_, bytes));
}

void Share::Refill(Time now) {
  Carver& carver = card_.carver();
  const Bytes due =
      MayHoldUntrackedMemory() ? std::min(Due(), RoundDown(card_.SafeToRefill(), kPage)) : Due();
  const Bytes target = Idle() + due;
  if (carver.Fill(idle_, due, card_.headroom() / 2).ok()) return;
  const std::optional<FreeMemoryReading> reading = carver.meter().Read();
  if (reading && reading->ShowsLossOf(target - Idle())) lost_at_ = now;
  idle_.Add(card_.Compensate(target - Idle()));
  carver.Fill(idle_, target - Idle(), 0).IgnoreError();  // What is missing is tried again later.
}

void Share::Balance(Time now) {
  CollectReturns();
  loans_.ProtectOpenLoans(now, size_);  // Every slice on the card waits for this much.
  const Bytes free = Free();
  loans_.Accept(/*within_size=*/free >= 0);
  const Bytes surplus = Idle() - RoundDown(std::max<Bytes>(free, 0), kPage);
  if (surplus > 0) card_.carver().Release(idle_, surplus);
  const bool loan_follows = need_.for_loan && need_.bytes <= size_ && now - needed_at_ < 200ms;
  HoldBack(loan_follows ? std::min(Missing(), RoundUp(need_.bytes, kPage)) : 0);
  if (Due() > 0) Refill(now);
  KeepIdle();
  PublishDebts(Excess(), MayHoldUntrackedMemory() ? 0 : Due());
  if (Missing() == 0) {
    missing_since_.reset();
  } else if (!missing_since_) {
    missing_since_ = now;
  }
}

void Share::MergeIdle() {
  // Fewer are worth keeping: they are the sizes that the slice's programs ask for.
  constexpr size_t kSeveral = 8;
  Carver& carver = card_.carver();
  if (loans_.accounts().empty() ? carver.Compact(idle_) : carver.Merge(idle_, kSeveral))
    card_.MarkChanged();
  KeepIdle();
}

void Share::KeepIdle() {
  bool any = false;
  idle_.Keep([&](Chunk& chunk) {
    recorder_->KeepChunk(chunk, card_.uuid());
    any = true;
  });
  if (any) recorder_->Flush();
}

bool Share::Recovering(Time now) const {
  return missing_since_ && (now - *missing_since_ < 1s || card_.carver().open_loans() > 0);
}

Lease Share::HandOut(Chunk chunk) {
  chunk.touched = true;
  if (chunk.exposed == nullptr) chunk.exposed = std::make_unique<std::atomic<bool>>();
  if (chunk.kept == nullptr) recorder_->KeepChunk(chunk, card_.uuid());
  leased_ += chunk.size;
  return {new Chunk(std::move(chunk)),
          [home = std::weak_ptr(inboxes_.front()), card = &card_](Chunk* out) {
            std::unique_ptr<Chunk> back(out);
            const Bytes size = back->size;
            if (*back->exposed) back.reset();
            if (const std::shared_ptr<Inbox> inbox = home.lock()) {
              const Lock lock(inbox->mutex);
              if (back != nullptr) {
                inbox->returned.Add(std::move(*back));
              } else {
                inbox->closed += size;
              }
              card->MarkChanged();
            }
          }};
}

std::vector<Lease> Share::Take(Bytes amount, int64_t spares) {
  const int64_t count = std::min(spares + 1, std::min(kChunkSize, Free() - Slack()) / amount);
  ChunkSet taken = count > 1 ? card_.carver().TakeEqual(idle_, amount, count) : ChunkSet();
  if (taken.bytes() == 0) taken = card_.carver().TakeAtLeast(idle_, amount);
  std::vector<Lease> leases;
  for (Chunk& chunk : std::move(taken).Chunks()) {
    if (leases.size() < wire::kMaxEntries) {
      leases.push_back(HandOut(std::move(chunk)));
    } else {
      idle_.Add(std::move(chunk));
    }
  }
  KeepIdle();
  return leases;
}

void Share::Grow(Bytes amount, ChunkSet memory) {
  size_ += amount;
  idle_.Add(std::move(memory));
}

ChunkSet Share::Shrink(Bytes amount) {
  size_ -= amount;
  return card_.carver().TakeAtMost(idle_, amount);
}

void Share::Absorb(Share& other) {
  Grow(std::exchange(other.size_, 0), std::exchange(other.idle_, {}));
  leased_ += std::exchange(other.leased_, 0);
  inboxes_.insert(inboxes_.end(), other.inboxes_.begin(), other.inboxes_.end());
  other.inboxes_.clear();
  loans_.orphans().Absorb(other.loans_.orphans());
}

}  // namespace gpuslice
