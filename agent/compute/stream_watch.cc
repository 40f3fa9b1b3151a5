#include "agent/compute/stream_watch.h"

#include <algorithm>

namespace gpuslice {
namespace {

using wire::Phase;
using wire::PhaseOf;

// While the gate is open, work is taken to last this long before the process is asked about it.
constexpr double kUnaskedWork = 0.001;
// It is asked again each time that the work has become this much older.
constexpr double kAskAgain = 1.03;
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

uint32_t StreamWatch::Observe(double elapsed, bool open, bool answering,
                              const wire::ComputePage::Stream& marks) {
  uint32_t reached = marks.reached;  // First, or it could be past `queued`.
  uint32_t queued = marks.queued;
  const bool reported = PhaseOf(reached) == Phase::kRunning && marks.ended == reached;
  if (reported) {
    if (queued == reached) queued = wire::WithoutWork(queued);
    reached = wire::WithoutWork(reached);
  }
  // A late answer doesn't say when the work ended.
  const bool ended = reached != reached_ && SeemsToRun() && (answering_ || !reported);
  unchanged_for_ += elapsed;
  open_for_ += open ? elapsed : 0;
  const bool met_closed_gate = open_for_ < unchanged_for_;
  ended_after_ = ended ? std::optional(unchanged_for_) : std::nullopt;
  if (ended && (met_closed_gate || unchanged_for_ < usual_run_ / 2)) usual_run_ *= kFading;

  const uint32_t operations = wire::OperationsBetween(reached_, reached);
  moved_ = reached != reached_ || (queued_ == reached_ && queued != queued_);
  reached_ = reached;
  queued_ = queued;
  answering_ = answering;
  if (moved_) unchanged_for_ = open_for_ = asked_after_ = 0;
  return operations;
}

void StreamWatch::Learn(double length) {
  if (ended_after_) usual_run_ = std::max(usual_run_, length);
}

bool StreamWatch::Ask(bool open) {
  if (PhaseOf(reached_) != Phase::kRunning ||
      unchanged_for_ < std::max(open ? kUnaskedWork : 0, kAskAgain * asked_after_)) {
    return false;
  }
  asked_after_ = unchanged_for_;
  return true;
}

bool StreamWatch::IsAtGate() const { return PhaseOf(reached_) == Phase::kAtGate; }

// If no mark follows the work, only the process could tell of its end.
bool StreamWatch::SeemsToRun() const {
  return PhaseOf(reached_) == Phase::kRunning &&
         (reached_ != queued_ || answering_ || unchanged_for_ < kUnaskedWork);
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
