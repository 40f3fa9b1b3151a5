#include "agent/compute/turns.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

namespace gpuslice::turns {
namespace {

// Low priority still gets a trickle, so that its program can finish a step and give memory back.
constexpr double kLowWeight = 0.01;
// A limit holds over this long, and a slice at its limit rests for at least the second.
constexpr double kLimitWindow = 0.1;
constexpr double kLimitRest = 0.02;
// After the first, a kernel that still seems to run may be waiting for work behind the gate. That
// opens for a moment, unless the slice owes more than the second.
constexpr double kLongestWaitForItself = 0.02;
constexpr double kLargestAdvance = 0.1;

double Weight(const Contender& slice) {
  return slice.settings.weight * (slice.settings.priority == Priority::kLow ? kLowWeight : 1);
}

bool Contends(const Contender& slice) {
  return !slice.at_limit && (slice.activity.has_work || slice.idle_for < kGrace);
}

// A stream seems to run until its next mark. That mark, or its kernel's end, may be waiting for
// another of the slice's streams, which is at the closed gate. A slice that paid for such time
// would never earn the turn that it needs to go on.
const Counts& Running(const Contender& slice) {
  return !slice.open && slice.activity.at_gate ? slice.activity.as_usual : slice.activity.running;
}

// Lasting work uses the GPU even if it waits there, and even when the slice can't pay for it yet.
const Counts& Using(const Contender& slice) {
  return slice.activity.lasting ? slice.activity.running : Running(slice);
}

// Only work that ends behind a closed gate shows its length. With rests of one length, a graph
// could end just after each of them.
double Varied(double rest, const Contender& slice) {
  if (Running(slice) == slice.activity.running) return rest;
  return rest * (1 + std::fmod(slice.closings * std::numbers::phi, 1));
}

void TimeGate(Contender& slice, double elapsed) {
  if (!slice.open && slice.closed_for == 0) ++slice.closings;
  slice.open_for = slice.open ? slice.open_for + elapsed : 0;
  slice.closed_for = slice.open ? 0 : slice.closed_for + elapsed;
}

// Once opened for this, the gate stays open until a stream has moved.
bool WaitsForItself(const Contender& slice) {
  const Activity& activity = slice.activity;
  return activity.at_gate && activity.SeemsToRun() && activity.as_usual == Counts{} &&
         (slice.open ? activity.unchanged_for > kLongestWaitForItself
                     : activity.unchanged_for > Varied(kLongestWaitForItself, slice) &&
                           std::min(slice.balance, slice.allowance) > -kLargestAdvance);
}

bool GoesFirst(const Contender& slice) {
  return slice.settings.priority == Priority::kHigh && slice.within_share;
}

// A slice that has just got work needs no lead to take over, so that light users wait little.
double Claim(const Contender& slice) {
  if (slice.settings.priority == Priority::kLow)
    return slice.balance + (slice.has_turn ? -2 : -3) * kQuantum;
  if (slice.idle_for >= kGrace) return slice.balance + 1.5 * kQuantum;
  return slice.balance + (slice.has_turn ? kQuantum : 0);
}

bool MayRunBeside(const Contender& slice, const Contender& holder) {
  return slice.settings.team != 0 && slice.settings.team == holder.settings.team &&
         (GoesFirst(slice) || !GoesFirst(holder)) && Claim(slice) >= Claim(holder) - 2 * kQuantum;
}

struct GpuTotals {
  double users = 0;
  double holders = 0;
  double weight = 0;  // Of those that want time, or are making up for some.
  double best_balance = 0;
};
using Totals = std::array<GpuTotals, wire::kMaxGpus>;

template <typename Visit>
void ForEachGpu(const Contender& slice, Visit visit) {
  for (uint64_t bits = slice.activity.gpus.to_ulong(); bits != 0; bits &= bits - 1)
    visit(static_cast<size_t>(std::countr_zero(bits)));
}

bool IsEntitled(const Contender& slice) { return Contends(slice) || slice.balance < 0; }

void Charge(Contender& slice, const Totals& totals, double elapsed) {
  const bool entitled = IsEntitled(slice);
  double change = 0;
  int contested = 0;
  double busiest = 0;
  double unpaid = 0;
  ForEachGpu(slice, [&](size_t gpu) {
    const GpuTotals& all = totals[gpu];
    const double ran = all.users > 0 ? Running(slice)[gpu] / all.users : 0;
    // The pauses in a turn are its holder's too, since they keep the others out.
    const double held = all.users == 0 && slice.has_turn ? 1 / all.holders : ran;
    const double share = entitled ? Weight(slice) / all.weight : 0;
    change += share < 1 ? share - held : 0;
    contested += share < 1 ? 1 : 0;
    const double used = all.users > 0 ? Using(slice)[gpu] / all.users : 0;
    slice.used += used * elapsed;
    busiest = std::max(busiest, ran);
    unpaid = std::max(unpaid, used - ran);
  });
  slice.deferred += unpaid * elapsed;
  const double due = slice.activity.lasting && !slice.activity.lasting_ended ? 0 : std::exchange(slice.deferred, 0);
  // With nobody else to owe, a debt fades.
  slice.balance += contested > 0 ? change * elapsed / contested - due : elapsed;

  const double limit = slice.settings.limit;
  slice.allowance = limit < 1 ? std::clamp(slice.allowance + (limit - busiest) * elapsed - due,
                                           -limit * kLongestRest, limit * kLimitWindow)
                              : 0;
  if (slice.activity.has_work && !slice.open && busiest + unpaid == 0) slice.waited += elapsed;
}

// The driver would put the next slice's work between the last kernels of several processes, and
// the marks don't show whose time that is. The last one needs no help, as it is already on the GPU.
void LetLastTurnEnd(std::span<Contender* const> slices) {
  Gpus ending;
  for (const Contender* slice : slices) {
    if (slice->open || slice->closed_for > kQuantum || slice->settings.team != 0) continue;
    ForEachGpu(*slice, [&](size_t gpu) { ending[gpu] = ending[gpu] || Running(*slice)[gpu] > 1; });
  }
  for (Contender* slice : slices) {
    const bool may_wait = slice->closed_for > 0 && slice->idle_for < kGrace && !GoesFirst(*slice);
    if (may_wait && (slice->activity.gpus & ending).any()) slice->open = false;
  }
}

}  // namespace

void Account(std::span<Contender* const> slices, double elapsed) {
  Totals totals;
  for (Contender* slice : slices) {
    TimeGate(*slice, elapsed);
    ForEachGpu(*slice, [&](size_t gpu) {
      totals[gpu].users += Using(*slice)[gpu];
      totals[gpu].holders += slice->has_turn ? 1 : 0;
      totals[gpu].weight += IsEntitled(*slice) ? Weight(*slice) : 0;
    });
  }
  for (Contender* slice : slices) {
    Charge(*slice, totals, elapsed);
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

void Decide(std::span<Contender* const> slices) {
  std::vector<Contender*> order(slices.begin(), slices.end());
  const auto rest =
      std::stable_partition(order.begin(), order.end(), [](auto* each) { return Contends(*each); });
  std::ranges::stable_sort(order.begin(), rest, std::greater(), [](const Contender* each) {
    return std::pair(GoesFirst(*each), Claim(*each));
  });

  std::array<const Contender*, wire::kMaxGpus> holders{};
  for (Contender* slice : order) {
    bool free = true;
    ForEachGpu(*slice, [&](size_t gpu) {
      free &= holders[gpu] == nullptr || MayRunBeside(*slice, *holders[gpu]);
    });
    const bool contends = Contends(*slice);
    // A stream that was blocked needs a moment at the open gate to move.
    const bool stalled = slice->open_for > kQuantum && slice->activity.unchanged_for > kStall;
    slice->has_turn = contends && free && !stalled;
    if (slice->has_turn) {
      ForEachGpu(*slice, [&](size_t gpu) {
        if (holders[gpu] == nullptr) holders[gpu] = slice;
      });
    }
    // An idle slice of high priority stays open, so that its next work doesn't wait for the agent.
    slice->open =
        WaitsForItself(*slice) || (!slice->at_limit && (free || (!contends && GoesFirst(*slice))));
  }
  LetLastTurnEnd(slices);
}

}  // namespace gpuslice::turns
