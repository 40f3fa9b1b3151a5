#include "agent/memory/carver.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace gpuslice {
namespace {

// A split for a small size leaves a piece of about this size too. The next small requests then
// split that one, and don't wait for the driver to scrub a whole chunk each time.
constexpr Bytes kSparePieceSize = 32_MiB;
// Memory that was just repaid looks spare, so one good reading doesn't show that the loss is over.
constexpr int kRoundsAfterLoss = 50;

// Returns the size of that piece, when `piece` is cut from `whole`.
Bytes SparePiece(Bytes whole, Bytes piece) {
  return piece <= kSparePieceSize / 2 && whole >= 2 * kSparePieceSize ? kSparePieceSize - piece : 0;
}

// Removes the smallest chunk that `piece` can be cut from, if there is one and `piece` isn't 0.
ChunkSet TakeOneFor(ChunkSet& chunks, Bytes piece) {
  ChunkSet one;
  if (std::optional<Chunk> chunk = piece > 0 ? chunks.TakeAtLeast(piece) : std::nullopt) {
    one.Add(*std::move(chunk));
  }
  return one;
}

}  // namespace

void Carver::AddOpenLoans(Bytes change) {
  if (change == 0) return;
  if (change < 0) return meter_.AddOpenLoans(change);
  const Lock lock(mutex_);
  meter_.AddOpenLoans(change);
}

std::optional<Carver::Spare> Carver::Measure() {
  const std::optional<FreeMemoryReading> reading = meter_.Read();  // Loans can only close now.
  if (!reading) return std::nullopt;
  if (reading->ShowsLossOf(kChunkSize)) rounds_until_trusted_ = kRoundsAfterLoss;
  const Bytes certain = reading->free - reading->open_loans;
  const Bytes headroom = rounds_until_trusted_ == 0 ? std::min(kChunkSize, reading->free) : 0;
  return Spare{certain, std::max(certain, headroom)};
}

void Carver::MeasureSpare() {
  const Lock lock(mutex_);
  if (rounds_until_trusted_ > 0 && open_loans() == 0) --rounds_until_trusted_;
  Measure();
}

absl::Status Carver::Fill(ChunkSet& chunks, Bytes amount, Bytes keep) {
  while (amount >= kPage) {
    const Lock lock(mutex_);
    const std::optional<Spare> spare = Measure();
    if (!spare) {
      return absl::InternalError(
          absl::StrCat(device_.info().uuid, " doesn't answer NVML; check nvidia-smi"));
    }
    const Bytes size = RoundDown(std::min({amount, kChunkSize, spare->to_keep - keep}), kPage);
    if (size <= 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the memory of ", device_.info().uuid,
                       " is still held by an ending slice or by a process with no slice"));
    }
    ASSIGN_OR_RETURN(Chunk chunk, CarveChunk(device_, size));
    if (!MayKeep(chunk.fd.get(), FdUse::kMemory)) {
      return absl::ResourceExhaustedError(
          "the agent has too many open files for more memory; raise its limit (ulimit -n)");
    }
    chunks.Add(std::move(chunk));
    amount -= size;
  }
  return absl::OkStatus();
}

bool Carver::Recut(ChunkSet& chunks, const std::vector<Bytes>& sizes, FdUse use) {
  const Lock lock(mutex_);
  const Bytes total = std::accumulate(sizes.begin(), sizes.end(), Bytes{0});
  if (Measure().value_or(Spare{}).for_a_moment < total) return false;
  ChunkSet made;
  for (Bytes size : sizes) {
    if (size == 0) continue;
    absl::StatusOr<Chunk> chunk = CarveChunk(device_, size);
    if (!chunk.ok() || !MayKeep(chunk->fd.get(), use)) return false;
    made.Add(*std::move(chunk));
  }
  chunks = std::move(made);  // The old chunks are free before the next caller measures.
  return true;
}

ChunkSet Carver::TakeWhole(ChunkSet& chunks, Bytes amount) {
  ChunkSet taken;
  while (std::optional<Chunk> chunk = chunks.TakeAtMost(amount - taken.bytes())) {
    taken.Add(*std::move(chunk));
  }
  return taken;
}

ChunkSet Carver::TakeAtMost(ChunkSet& chunks, Bytes amount) {
  ChunkSet taken = TakeWhole(chunks, amount);
  const Bytes piece = amount - taken.bytes();
  ChunkSet cut = TakeOneFor(chunks, piece);
  const Bytes change = SparePiece(cut.bytes(), piece);
  if (cut.bytes() > 0 && !cut.SlowToFree() && HasFdFor(FdUse::kSmallChunk) &&
      Recut(cut, {piece, change, cut.bytes() - piece - change}, FdUse::kSmallChunk)) {
    taken.Add(*cut.TakeAtLeast(piece));
  }
  chunks.Add(std::move(cut));
  return taken;
}

ChunkSet Carver::TakeAtLeast(ChunkSet& chunks, Bytes amount) {
  ChunkSet taken = TakeAtMost(chunks, amount);
  if (taken.bytes() < amount) {
    if (std::optional<Chunk> whole = chunks.TakeAtLeast(amount - taken.bytes())) {
      taken.Add(*std::move(whole));
    }
  }
  return taken;
}

ChunkSet Carver::TakeEqual(ChunkSet& chunks, Bytes size, int64_t count) {
  auto take_ready = [&] {
    ChunkSet taken;
    while (taken.bytes() < size * count && chunks.Has(size)) taken.Add(*chunks.TakeAtLeast(size));
    return taken;
  };
  if (chunks.Has(size)) return take_ready();
  ChunkSet cut = TakeOneFor(chunks, size * count);
  std::vector<Bytes> sizes(count, size);
  sizes.push_back(cut.bytes() - size * count);
  if (cut.bytes() > 0 && !cut.SlowToFree() && HasFdFor(FdUse::kSmallChunk))
    Recut(cut, sizes, FdUse::kSmallChunk);
  chunks.Add(std::move(cut));
  return take_ready();
}

ChunkSet Carver::TakeUnsold(ChunkSet& chunks, Bytes amount) {
  ChunkSet taken = TakeAtMost(chunks, amount);
  const Bytes piece = amount - taken.bytes();
  ChunkSet cut = TakeOneFor(chunks, piece);
  if (cut.bytes() == 0) return taken;
  const Bytes rest = cut.bytes() - piece;
  const Lock lock(mutex_);
  cut = {};
  if (absl::StatusOr<Chunk> chunk = CarveChunk(device_, piece); chunk.ok())
    taken.Add(*std::move(chunk));
  if (absl::StatusOr<Chunk> chunk = CarveChunk(device_, rest); chunk.ok())
    chunks.Add(*std::move(chunk));
  return taken;
}

void Carver::Release(ChunkSet& chunks, Bytes amount) {
  ChunkSet whole = TakeWhole(chunks, amount);
  const Bytes piece = amount - whole.bytes();
  whole.Unkeep();
  whole = {};
  ChunkSet cut = TakeOneFor(chunks, piece);
  if (cut.bytes() == 0) return;
  const Bytes rest = cut.bytes() - piece;
  const Bytes change = HasFdFor(FdUse::kSmallChunk) ? SparePiece(cut.bytes(), piece) : 0;
  if (Recut(cut, {change, rest - change})) return chunks.Add(std::move(cut));
  // The one case in which a slice's memory is unowned without being lent, for one driver call.
  const Lock lock(mutex_);
  cut = {};
  if (absl::StatusOr<Chunk> chunk = CarveChunk(device_, rest); chunk.ok())
    chunks.Add(*std::move(chunk));
}

bool Carver::Merge(ChunkSet& chunks, size_t fewest) {
  ChunkSet small = chunks.TakeSmallest(kChunkSize, fewest);
  const bool merged = small.bytes() > 0 && !small.SlowToFree() && Recut(small, {small.bytes()});
  chunks.Add(std::move(small));
  return merged;
}

bool Carver::Compact(ChunkSet& chunks) {
  if (Merge(chunks, 2)) return true;
  ChunkSet two;
  for (int i = 0; i < 2; ++i) {
    if (std::optional<Chunk> partial = chunks.TakeAtMost(kChunkSize - kPage))
      two.Add(*std::move(partial));
  }
  const bool compacted = two.bytes() > kChunkSize && !two.SlowToFree() &&
                         Recut(two, {kChunkSize, two.bytes() - kChunkSize});
  chunks.Add(std::move(two));
  return compacted;
}

}  // namespace gpuslice
