#pragma once

#include <cstdint>
#include <optional>

#include "protocol/compute_page.h"

namespace gpuslice {

// Follows one stream's marks, and learns how long its work is. Times are in seconds.
class StreamWatch {
 public:
  explicit StreamWatch(uint32_t reached = 0) : queued_(reached), reached_(reached) {}

  // The gate has been `open` or not for `elapsed`, and the process is `answering` questions or not.
  // Returns how many operations have ended.
  uint32_t Observe(double elapsed, bool open, bool answering,
                   const wire::ComputePage::Stream& marks);
  // Call it after each Observe. Work that has just ended is known to have been on the GPU for
  // `length`.
  void Learn(double length);
  // Whether it is time to ask the process if the work has ended. It then counts as asked.
  bool Ask(bool open);

  bool moved() const { return moved_; }
  // If its work has just ended, how long that had seemed to run.
  std::optional<double> ended_after() const { return ended_after_; }
  double unchanged_for() const { return unchanged_for_; }

  bool IsAtGate() const;
  // It is past a gate, and neither a mark nor its process has shown that its work has ended.
  bool SeemsToRun() const;
  // It seems to run, for no longer than its work has lately proved to take, and isn't yet lasting.
  bool RunsAsUsual() const;
  // It has seemed to run for very long, and is unlikely to be waiting for a turn.
  bool IsLasting() const;
  // It has work that waits for something else than the gate.
  bool IsPending() const;
  bool HasWork() const;

 private:
  uint32_t queued_;
  uint32_t reached_;
  bool answering_ = true;
  bool moved_ = false;
  std::optional<double> ended_after_;
  double usual_run_ = 0;
  // Since it last moved.
  double unchanged_for_ = 0;
  double open_for_ = 0;
  double asked_after_ = 0;
};

}  // namespace gpuslice
