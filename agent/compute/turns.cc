#include "agent/compute/turns.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace gpuslice::turns {
namespace {

// Low priority still gets a trickle, so that its program can finish a step and give memory back.
constexpr double kLowWeight = 0.01;
// A limit holds over this long, and a slice at its limit rests for at least the second.
constexpr double kLimitWindow = 0.1;
constexpr double kLimitRest = 0.02;
// After this, a kernel that is still running may be waiting for work behind the gate.
constexpr double kLongestWaitForItself = 0.02;
constexpr double kShortestPatience = 0.0005;
constexpr double kMemoryOfOverruns = 0.75;

double Weight(const Contender& slice) {
  return slice.settings.weight * (slice.settings.priority == Priority::kLow ? kLowWeight : 1);
}

bool Contends(const Contender& slice) {
  return !slice.at_limit && (slice.activity.has_work || slice.idle_for < kGrace);
}

// How long work that has passed the gate may be expected to go on.
double Patience(const Contender& slice) {
  return std::max(kShortestPatience, 2 * slice.usual_overrun);
}

// A stream seems to run until its next mark. That mark, or its kernel's end, may be waiting for
// another of the slice's streams, which is at the closed gate. A slice that paid for such time as
// it passed would never earn the turn that it needs to go on.
bool MayBeBlocked(const Contender& slice) {
  return !slice.open && slice.activity.at_gate && slice.overrun > Patience(slice);
}

// Work that has outlasted an opening of the gate is really on the GPU.
double Running(const Contender& slice, size_t gpu) {
  const bool idle = MayBeBlocked(slice) && slice.activity.longest_run <= slice.since_opening;
  return idle ? 0 : slice.activity.running[gpu];
}

void TimeOverrun(Contender& slice, double elapsed) {
  slice.since_opening = elapsed + (slice.open && !slice.was_open ? 0 : slice.since_opening);
  slice.was_open = slice.open;
  const bool finished = slice.activity.finished;
  if (slice.overrun > 0 && (finished || slice.open)) {
    const double overrun = std::exchange(slice.overrun, 0);
    slice.usual_overrun = std::max(finished ? overrun : 0, kMemoryOfOverruns * slice.usual_overrun);
  }
  slice.overrun = !slice.open && slice.activity.SeemsToRun() ? slice.overrun + elapsed : 0;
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
  double running = 0;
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
  ForEachGpu(slice, [&](size_t gpu) {
    const GpuTotals& all = totals[gpu];
    const double ran = all.running > 0 ? Running(slice, gpu) / all.running : 0;
    // The pauses in a turn are its holder's too, since they keep the others out.
    const double held = all.running == 0 && slice.has_turn ? 1 / all.holders : ran;
    const double share = entitled ? Weight(slice) / all.weight : 0;
    change += share < 1 ? share - held : 0;
    contested += share < 1 ? 1 : 0;
    slice.used += ran * elapsed;
    busiest = std::max(busiest, ran);
  });
  const double deferring = MayBeBlocked(slice) ? busiest * elapsed : 0;
  const double longest_run = slice.activity.longest_run;
  const bool ended = longest_run < std::exchange(slice.deferred_for, longest_run);
  const double due = (ended ? std::exchange(slice.deferred, 0) : 0) - deferring;
  slice.deferred += deferring;
  // With nobody else to owe, a debt fades.
  slice.balance += contested > 0 ? change * elapsed / contested - due : elapsed;

  const double limit = slice.settings.limit;
  slice.allowance = limit < 1 ? std::clamp(slice.allowance + (limit - busiest) * elapsed - due,
                                           -limit * kLongestRest, limit * kLimitWindow)
                              : 0;
  if (slice.activity.has_work && !slice.open && busiest == 0) slice.waited += elapsed;
}

}  // namespace

void Account(std::span<Contender* const> slices, double elapsed) {
  Totals totals;
  for (Contender* slice : slices) {
    TimeOverrun(*slice, elapsed);
    ForEachGpu(*slice, [&](size_t gpu) {
      totals[gpu].running += Running(*slice, gpu);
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
    slice->at_limit = limit < 1 && slice->allowance < (slice->at_limit ? limit * kLimitRest : 0);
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
    const Activity& activity = slice->activity;
    bool free = true;
    ForEachGpu(*slice, [&](size_t gpu) {
      free &= holders[gpu] == nullptr || MayRunBeside(*slice, *holders[gpu]);
    });
    const bool contends = Contends(*slice);
    const bool stalled = slice->open && activity.unchanged_for > kStall;
    slice->has_turn = contends && free && !stalled;
    if (slice->has_turn) {
      ForEachGpu(*slice, [&](size_t gpu) {
        if (holders[gpu] == nullptr) holders[gpu] = slice;
      });
    }
    const bool waits_for_itself =
        activity.at_gate && activity.SeemsToRun() &&
        activity.unchanged_for > std::max(kLongestWaitForItself, Patience(*slice));
    // An idle slice of high priority stays open, so that its next work doesn't wait for the agent.
    slice->open =
        waits_for_itself || (!slice->at_limit && (free || (!contends && GoesFirst(*slice))));
  }
}

}  // namespace gpuslice::turns
