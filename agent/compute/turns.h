#pragma once

// Decides which slices may run. It knows no clock, thread or GPU. Times are in seconds.

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>

#include "protocol/wire.h"

namespace gpuslice::turns {

using Gpus = std::bitset<wire::kMaxGpus>;
using Counts = std::array<uint16_t, wire::kMaxGpus>;  // One for each GPU.

enum class Priority : uint8_t { kNormal, kHigh, kLow };

// A waiting slice takes over once it is owed this much more time than the one that runs.
inline constexpr double kQuantum = 0.008;
// A slice keeps its turn through a pause of this length, as between two steps of a program.
inline constexpr double kGrace = 0.0003;
// How far a slice of high priority may get ahead of its share.
inline constexpr double kBurst = 0.1;
// The most that a slice can owe to others.
inline constexpr double kLargestDebt = 0.5;
// The longest that a limit makes a slice rest. Peers that wait for it have time-outs of their own.
inline constexpr double kLongestRest = 30;
// A slice that has made no progress for this long keeps nobody else out.
inline constexpr double kStall = 0.1;

struct Settings {
  double weight = 1;  // Its memory on each GPU.
  double limit = 1;   // The most of the time that it may have.
  Priority priority = Priority::kNormal;
  uint64_t team = 0;  // Slices of one team can run at once. 0 is none.
};

// What a slice's streams were last seen to do.
struct Activity {
  Gpus gpus;  // Where it has contexts.
  bool has_work = false;
  bool at_gate = false;
  // How many of its processes have a stream that seems to run, and one that runs as usual.
  // StreamWatch defines these terms.
  Counts running{};
  Counts as_usual{};
  double oldest_run = 0;  // The longest for which one of them has seemed to run.
  // Of the work that has ended since the last look, how long the newest had seemed to run.
  std::optional<double> ended_after;
  double proved = 0;  // For how long that work has proved to run, and not to wait for the gate.
  double unchanged_for = 0;
  // How long the latest stream that waits for something else than the gate has done so.
  std::optional<double> pending_for;

  bool SeemsToRun() const { return std::ranges::max(running) > 0; }
};

struct Contender {
  Settings settings;
  Activity activity;

  bool open = true;
  double used = 0;  // Summed over its GPUs.
  double waited = 0;

  double balance = 0;    // Its share of the time so far, less what it has had. Never above 0.
  double allowance = 0;  // The same for its limit.
  double idle_for = kGrace;
  // One of these is 0.
  double open_for = 0;
  double closed_for = 0;
  unsigned closings = 0;
  double deferred = 0;  // Time that it pays for only if its work proves not to have been waiting.
  bool has_turn = false;
  bool at_limit = false;
  bool within_share = true;
};

template <typename Visit>
void ForEachGpu(const Contender& slice, Visit visit) {
  for (uint64_t bits = slice.activity.gpus.to_ulong(); bits != 0; bits &= bits - 1)
    visit(static_cast<size_t>(std::countr_zero(bits)));
}

inline bool Contends(const Contender& slice) {
  return !slice.at_limit && (slice.activity.has_work || slice.idle_for < kGrace);
}

// A kernel may be waiting on the GPU for another of the slice's streams, which is at the closed
// gate. A slice that paid for such time would never earn the turn that it needs to go on.
inline const Counts& Running(const Contender& slice) {
  return !slice.open && slice.activity.at_gate ? slice.activity.as_usual : slice.activity.running;
}

// Only work that ends behind a closed gate shows its length. With rests of one length, a graph
// could end just after each of them.
inline double Varied(double rest, const Contender& slice) {
  if (Running(slice) == slice.activity.running) return rest;
  return rest * (1 + std::fmod(slice.closings * std::numbers::phi, 1));
}

// Books `elapsed`, during which each slice did what its `activity` says.
void Account(std::span<Contender* const> slices, double elapsed);

// Sets each slice's `open`. A slice is open or closed on all its GPUs together.
void Decide(std::span<Contender* const> slices);

}  // namespace gpuslice::turns
