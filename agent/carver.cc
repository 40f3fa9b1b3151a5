#include "agent/carver.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace gpuslice {
namespace {

// A split for a small size leaves a piece of about this size too. The next small requests then
// split that one, and don't wait for the driver to scrub a whole chunk each time.
constexpr Bytes kSmallChange = 32_MiB;

// Returns the size of that piece, when `piece` is cut from `whole`.
Bytes SmallChange(Bytes whole, Bytes piece) {
  return piece <= kSmallChange / 2 && whole >= 2 * kSmallChange ? kSmallChange - piece : 0;
}

}  // namespace

std::optional<Bytes> Carver::Spare() const {
  const Bytes open_before = open_loans_;
  const std::optional<Bytes> free = device_.FreeMemory();
  if (!free) return std::nullopt;
  return *free - std::max(open_before, open_loans_.load());
}

absl::Status Carver::Fill(Stock& stock, Bytes amount, Bytes keep) {
  while (amount >= kPage) {
    absl::MutexLock lock(&mutex_);
    const std::optional<Bytes> spare = Spare();
    if (!spare) {
      return absl::InternalError(
          absl::StrCat(device_.info().uuid, " doesn't answer NVML; check nvidia-smi"));
    }
    const Bytes size = RoundDown(std::min({amount, kChunkSize, *spare - keep}), kPage);
    if (size <= 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the memory of ", device_.info().uuid,
                       " is still held by an ending slice or by a process with no slice"));
    }
    ASSIGN_OR_RETURN(Chunk chunk, device_.Carve(size));
    stock.Add(std::move(chunk));
    amount -= size;
  }
  return absl::OkStatus();
}

bool Carver::CarveAll(Stock& stock, std::initializer_list<Bytes> sizes) {
  absl::MutexLock lock(&mutex_);
  if (Spare().value_or(0) < std::accumulate(sizes.begin(), sizes.end(), Bytes{0})) return false;
  Stock made;
  for (Bytes size : sizes) {
    if (size == 0) continue;
    absl::StatusOr<Chunk> chunk = device_.Carve(size);
    if (!chunk.ok()) return false;
    made.Add(*std::move(chunk));
  }
  stock.Add(std::move(made));
  return true;
}

Stock Carver::TakeWhole(Stock& stock, Bytes amount) {
  Stock taken;
  while (std::optional<Chunk> chunk = stock.TakeAtMost(amount - taken.bytes())) {
    taken.Add(*std::move(chunk));
  }
  return taken;
}

Stock Carver::TakeAtMost(Stock& stock, Bytes amount) {
  Stock taken = TakeWhole(stock, amount);
  const Bytes piece = amount - taken.bytes();
  std::optional<Chunk> whole = piece > 0 ? stock.TakeAtLeast(piece) : std::nullopt;
  if (!whole) return taken;
  const Bytes change = SmallChange(whole->size, piece);
  if (CarveAll(stock, {piece, change, whole->size - piece - change})) {
    taken.Add(TakeWhole(stock, piece));
  } else {
    stock.Add(*std::move(whole));
  }
  return taken;
}

Stock Carver::TakeAtLeast(Stock& stock, Bytes amount) {
  Stock taken = TakeAtMost(stock, amount);
  if (taken.bytes() < amount) {
    if (std::optional<Chunk> whole = stock.TakeAtLeast(amount - taken.bytes())) {
      taken.Add(*std::move(whole));
    }
  }
  return taken;
}

Stock Carver::TakeUnsold(Stock& stock, Bytes amount) {
  Stock taken = TakeAtMost(stock, amount);
  const Bytes piece = amount - taken.bytes();
  std::optional<Chunk> whole = piece > 0 ? stock.TakeAtLeast(piece) : std::nullopt;
  if (!whole) return taken;
  const Bytes rest = whole->size - piece;
  absl::MutexLock lock(&mutex_);
  whole.reset();
  if (absl::StatusOr<Chunk> chunk = device_.Carve(piece); chunk.ok()) taken.Add(*std::move(chunk));
  if (absl::StatusOr<Chunk> chunk = device_.Carve(rest); chunk.ok()) stock.Add(*std::move(chunk));
  return taken;
}

void Carver::Release(Stock& stock, Bytes amount) {
  const Bytes piece = amount - TakeWhole(stock, amount).bytes();
  std::optional<Chunk> whole = piece > 0 ? stock.TakeAtLeast(piece) : std::nullopt;
  if (!whole) return;
  const Bytes rest = whole->size - piece;
  const Bytes change = SmallChange(whole->size, piece);
  if (CarveAll(stock, {change, rest - change})) return;
  // The one case in which memory that isn't lent is unowned, for the length of one driver call.
  absl::MutexLock lock(&mutex_);
  whole.reset();
  if (absl::StatusOr<Chunk> chunk = device_.Carve(rest); chunk.ok()) stock.Add(*std::move(chunk));
}

void Carver::Merge(Stock& stock) {
  // Fewer are worth keeping: they are the sizes that the slice's programs ask for.
  constexpr size_t kSeveral = 8;
  Stock small = stock.TakeSmallest(kChunkSize, kSeveral);
  if (small.bytes() > 0 && !CarveAll(stock, {small.bytes()})) stock.Add(std::move(small));
}

}  // namespace gpuslice
