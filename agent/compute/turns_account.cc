#include <algorithm>

#include "agent/compute/turns.h"

namespace gpuslice::turns {
namespace {

// Low priority still gets a trickle, so that its program can finish a step and give memory back.
constexpr double kLowWeight = 0.01;
// A limit holds over this long, and a slice at its limit rests for at least the second.
constexpr double kLimitWindow = 0.1;
constexpr double kLimitRest = 0.02;

double Weight(const Contender& slice) {
  return slice.settings.weight * (slice.settings.priority == Priority::kLow ? kLowWeight : 1);
}

void TimeGate(Contender& slice, double elapsed) {
  if (!slice.open && slice.closed_for == 0) ++slice.closings;
  slice.open_for = slice.open ? slice.open_for + elapsed : 0;
  slice.closed_for = slice.open ? 0 : slice.closed_for + elapsed;
}

struct GpuTotals {
  double users = 0;
  double holders = 0;
  double weight = 0;  // Of those that want time, or are making up for some.
  double best_balance = 0;
};
using Totals = std::array<GpuTotals, wire::kMaxGpus>;

bool IsEntitled(const Contender& slice) { return Contends(slice) || slice.balance < 0; }

// A slice's part of an interval, on all its GPUs.
struct Portion {
  double used = 0;  // Summed over the GPUs. The next two are of the busiest.
  double ran = 0;
  double unpaid = 0;
  std::optional<double> owed;  // Its share less what it held, on average where it has rivals.
};

Portion PortionOf(const Contender& slice, const Totals& totals) {
  const bool entitled = IsEntitled(slice);
  Portion portion;
  double owed = 0;
  int contested = 0;
  ForEachGpu(slice, [&](size_t gpu) {
    const GpuTotals& all = totals[gpu];
    const double ran = all.users > 0 ? Running(slice)[gpu] / all.users : 0;
    const double used = all.users > 0 ? slice.activity.running[gpu] / all.users : 0;
    // The pauses in a turn are its holder's too, since they keep the others out.
    const double held = all.users == 0 && slice.has_turn ? 1 / all.holders : ran;
    const double share = entitled ? Weight(slice) / all.weight : 0;
    owed += share < 1 ? share - held : 0;
    contested += share < 1 ? 1 : 0;
    portion.used += used;
    portion.ran = std::max(portion.ran, ran);
    portion.unpaid = std::max(portion.unpaid, used - ran);
  });
  if (contested > 0) portion.owed = owed / contested;
  return portion;
}

void Charge(Contender& slice, const Portion& portion, double elapsed) {
  const Activity& activity = slice.activity;
  slice.used += portion.used * elapsed;
  if (activity.has_work && !slice.open && portion.used == 0) slice.waited += elapsed;

  const double due = std::min(slice.deferred, activity.proved);
  slice.deferred = std::min(slice.deferred - due, activity.oldest_run) + portion.unpaid * elapsed;

  // With nobody else to owe, a debt fades.
  slice.balance += portion.owed ? *portion.owed * elapsed - due : elapsed;
  const double limit = slice.settings.limit;
  slice.allowance = limit < 1 ? std::clamp(slice.allowance + (limit - portion.ran) * elapsed - due,
                                           -limit * kLongestRest, limit * kLimitWindow)
                              : 0;
}

}  // namespace

void Account(std::span<Contender* const> slices, double elapsed) {
  Totals totals;
  for (Contender* slice : slices) {
    TimeGate(*slice, elapsed);
    ForEachGpu(*slice, [&](size_t gpu) {
      totals[gpu].users += slice->activity.running[gpu];
      totals[gpu].holders += slice->has_turn ? 1 : 0;
      totals[gpu].weight += IsEntitled(*slice) ? Weight(*slice) : 0;
    });
  }
  for (Contender* slice : slices) {
    Charge(*slice, PortionOf(*slice, totals), elapsed);
    if (!Contends(*slice)) continue;
    ForEachGpu(*slice, [&](size_t gpu) {
      totals[gpu].best_balance = std::max(totals[gpu].best_balance, slice->balance);
    });
  }
  for (Contender* slice : slices) {
    // Those that compete come down together, so that no lead among them is lost.
    double excess = 0;
    if (Contends(*slice))
      ForEachGpu(*slice, [&](size_t gpu) { excess = std::max(excess, totals[gpu].best_balance); });
    slice->balance = std::clamp(slice->balance - excess, -kLargestDebt, 0.0);
    slice->within_share = slice->balance > (slice->within_share ? -kBurst : -kBurst / 2);
    const double limit = slice->settings.limit;
    const double enough = slice->at_limit ? limit * Varied(kLimitRest, *slice) : 0;
    slice->at_limit = limit < 1 && slice->allowance < enough;
    slice->idle_for = slice->activity.has_work ? 0 : slice->idle_for + elapsed;
  }
}

}  // namespace gpuslice::turns
