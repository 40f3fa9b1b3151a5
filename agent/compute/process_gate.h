#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "agent/compute/stream_watch.h"
#include "agent/compute/turns.h"
#include "protocol/compute_page.h"

namespace gpuslice {

// The agent's side of one process's wire::ComputePage. The process can write anything there, which
// misleads the agent only about that process. Times are in seconds. Not thread-safe.
class ProcessGate {
 public:
  // Returns null unless `fd` is a page that its owner can't shorten.
  static std::unique_ptr<ProcessGate> Map(int fd);
  ProcessGate(const ProcessGate&) = delete;
  // Leaves the gate open.
  ~ProcessGate();

  // `gpus` has the node's index of each of the slice's GPUs.
  turns::Gpus GpusWithContexts(std::span<const size_t> gpus) const;
  bool under_mps() const { return page_->under_mps != 0; }

  // Adds what the process does now to its slice's `activity`. Returns whether a stream has moved.
  bool Observe(double elapsed, std::span<const size_t> gpus, turns::Contender& slice);
  // Call it after each Observe. Work that has just ended was on the GPU for `length`.
  void Learn(double length);

  // Also asks the process about work that may have ended unseen. About `gap` of the GPU's time is
  // to pass between two gates of a stream.
  void Set(bool open, double gap);
  // Opens the gate, and has the process queue no more.
  void Remove();
  void Beat() { ++page_->beat; }

 private:
  explicit ProcessGate(wire::ComputePage* page);

  bool IsAnswering(double elapsed);

  wire::ComputePage* const page_;
  std::vector<StreamWatch> streams_;
  bool running_ = false;
  uint32_t answered_ = 0;
  double silent_for_ = 0;
  // Since the length of an operation was last worked out.
  double run_time_ = 0;
  uint64_t operations_ = 0;
  double operation_time_ = 1;
};

using ProcessGates = std::list<std::unique_ptr<ProcessGate>>;

// Sets the slice's `activity` to what all its processes do now.
void ObserveSlice(const ProcessGates& processes, double elapsed, std::span<const size_t> gpus,
                  turns::Contender& slice);

}  // namespace gpuslice
