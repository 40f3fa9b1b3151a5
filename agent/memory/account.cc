#include "agent/memory/account.h"

#include <algorithm>
#include <utility>

namespace gpuslice {
namespace {

// A context takes about 6 MiB more from the GPU than NVML charges to its process.
constexpr Bytes kUnlistedCost = 8_MiB;
// For a process that NVML never lists, as in some sandboxes.
constexpr Bytes kContextGuess = 640_MiB;
constexpr std::chrono::seconds kLongestUnstatedFree(1);

}  // namespace

Bytes Account::OverheadFor(std::optional<Bytes> measured) const {
  if (suspended) return overhead;
  if (!measured) return ever_listed ? 0 : loans.contexts * kContextGuess;
  // The calls under way have used anything from none to all of their loans.
  const Bytes most = RoundUp(*measured + kUnlistedCost, kPage) - loans.lent - stranded_bytes;
  return std::max<Bytes>(std::clamp(overhead, most - loans.open, most), 0);
}

bool Account::SetOverhead(Bytes measured, Time now) {
  if (now - dipped_at > kLongestUnstatedFree) dip = 0;
  // What Restate has put back may have been a real fall, and is then no new one.
  const Bytes fall = overhead - measured;
  const Bytes change = fall > 0 ? std::max<Bytes>(fall - restored, 0) : fall;
  if (fall > 0 || loans.open == 0) restored = 0;
  if (change > 0) dipped_at = now;
  dip = std::max<Bytes>(dip + change, 0);
  return std::exchange(overhead, measured) != measured;
}

// While another call has a loan open, no measurement could show that the overhead is too low.
void Account::Restate(const wire::Loans& stated, Time now) {
  if (now - dipped_at > kLongestUnstatedFree) dip = 0;
  const Bytes explained = std::clamp<Bytes>(loans.lent - stated.lent, 0, dip);
  overhead += explained;
  restored += explained;
  dip -= explained;
  loans = stated;
}

}  // namespace gpuslice
