#include "agent/compute/stream_watch.h"

#include <algorithm>
#include <utility>

#include "protocol/compute_page.h"

namespace gpuslice {
namespace {

using wire::Phase;
using wire::PhaseOf;

// Work that no mark follows is taken to last this long.
constexpr double kUnmarkedWork = 0.001;
// A stream whose next mark doesn't come in this time is waiting for something else than the GPU.
constexpr double kLongestStart = 0.005;
// Work may be this much longer than usual.
constexpr double kLeeway = 1.25;
// What remains of the usual length after much shorter work, or after a closed gate that didn't
// confirm it.
constexpr double kFading = 0.7;
// Work is lasting once it has had an open gate for the first, or is as usual and older than the
// second.
constexpr double kLastingOpenTime = 0.25;
constexpr double kLastingAge = 0.5;

}  // namespace

uint32_t StreamWatch::Observe(double elapsed, bool open, uint32_t reached, uint32_t queued) {
  const bool ended = reached != reached_ && SeemsToRun();
  unchanged_for_ += elapsed;
  open_for_ += open ? elapsed : 0;
  const bool met_closed_gate = open_for_ < unchanged_for_;
  ended_after_ = ended ? std::optional(unchanged_for_) : std::nullopt;
  if (ended && (met_closed_gate || unchanged_for_ < usual_run_ / 2)) usual_run_ *= kFading;

  const uint32_t operations = wire::OperationsBetween(reached_, reached);
  moved_ = reached != reached_ || (queued_ == reached_ && queued != queued_);
  reached_ = reached;
  queued_ = queued;
  if (moved_) unchanged_for_ = open_for_ = 0;
  return operations;
}

std::optional<double> StreamWatch::Learn(double length, double doubted) {
  if (!moved_) return std::nullopt;
  const double at_start = std::exchange(doubted_at_move_, doubted);
  if (!ended_after_) return std::nullopt;
  usual_run_ = std::max(usual_run_, length);
  return at_start;
}

bool StreamWatch::IsAtGate() const { return PhaseOf(reached_) == Phase::kAtGate; }

bool StreamWatch::SeemsToRun() const {
  return PhaseOf(reached_) == Phase::kRunning &&
         (reached_ != queued_ || unchanged_for_ < kUnmarkedWork);
}

bool StreamWatch::RunsAsUsual() const {
  return SeemsToRun() && unchanged_for_ <= std::min(kLeeway * usual_run_, kLastingAge);
}

bool StreamWatch::IsLasting() const {
  return SeemsToRun() && (open_for_ > kLastingOpenTime ||
                          (unchanged_for_ > kLastingAge && unchanged_for_ <= kLeeway * usual_run_));
}

bool StreamWatch::IsPending() const {
  return reached_ != queued_ && PhaseOf(reached_) == Phase::kIdle;
}

bool StreamWatch::HasWork() const {
  return IsAtGate() || SeemsToRun() || (reached_ != queued_ && unchanged_for_ < kLongestStart);
}

}  // namespace gpuslice
