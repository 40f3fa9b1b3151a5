#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "agent/compute/turns.h"

namespace gpuslice::turns {
namespace {

// After the first, a kernel that still seems to run may be waiting for work behind the gate. That
// opens for a moment, unless the slice owes more than the second.
constexpr double kLongestWaitForItself = 0.02;
constexpr double kLargestAdvance = 0.1;

bool WaitsForItself(const Contender& slice) {
  const Activity& activity = slice.activity;
  if (!activity.at_gate || !activity.SeemsToRun() || activity.as_usual != Counts{}) return false;
  // Once opened for this, the gate stays open until a stream has moved.
  if (slice.open) return activity.unchanged_for > kLongestWaitForItself;
  return activity.unchanged_for > Varied(kLongestWaitForItself, slice) &&
         std::min(slice.balance, slice.allowance) > -kLargestAdvance;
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
