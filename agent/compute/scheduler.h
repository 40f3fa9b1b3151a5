#pragma once

#include <array>
#include <chrono>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "agent/compute/process_gate.h"
#include "agent/compute/turns.h"
#include "base/mutex.h"
#include "base/unique_fd.h"

namespace gpuslice {

// Gives the node's slices their turns: a thread that reads their processes' pages, and opens and
// closes their gates. It never waits for the driver or for a slice. Thread-safe.
class ComputeScheduler : public std::enable_shared_from_this<ComputeScheduler> {
 public:
  class Seat;

  // Without `fair`, only a limit or a priority makes slices take turns.
  explicit ComputeScheduler(bool fair) : fair_(fair) {}
  ~ComputeScheduler();

  // `gpus` has the node's index of each of the slice's GPUs.
  std::shared_ptr<Seat> AddSlice(std::vector<size_t> gpus);

  // A slice that has a GPU to itself has no gates, and is charged by this figure of NVML's.
  void ChargeUtilization(size_t gpu, double ratio);

 private:
  using Clock = std::chrono::steady_clock;
  struct SliceTurns {
    std::vector<size_t> gpus;
    ProcessGates processes;
    uint64_t mps_team = 0;
    turns::Contender contender;
    bool gated = false;
    // On each GPU that it has to itself: since when, and until when it has been charged.
    struct Alone {
      Clock::time_point since;
      Clock::time_point charged;
    };
    std::array<std::optional<Alone>, wire::kMaxGpus> alone{};
  };

  bool Start() GPUSLICE_REQUIRES(mutex_);
  void Wake() GPUSLICE_REQUIRES(mutex_);
  void Run(const std::stop_token& stop);
  // Returns how long to rest.
  std::chrono::microseconds Step(double elapsed) GPUSLICE_REQUIRES(mutex_);
  void ChooseGated() GPUSLICE_REQUIRES(mutex_);

  const bool fair_;
  Mutex mutex_;
  std::list<SliceTurns> slices_ GPUSLICE_GUARDED_BY(mutex_);
  double since_beat_ GPUSLICE_GUARDED_BY(mutex_) = 0;
  // These three are set when the first process joins.
  UniqueFd doorbells_;
  UniqueFd own_doorbell_;
  std::jthread thread_;
};

// One slice's place in the scheduler. Thread-safe.
class ComputeScheduler::Seat : public std::enable_shared_from_this<Seat> {
 public:
  struct Times {
    double used = 0;
    double waited = 0;
  };

  Seat(std::shared_ptr<ComputeScheduler> scheduler, std::list<SliceTurns>::iterator slice)
      : scheduler_(std::move(scheduler)), slice_(slice) {}
  Seat(const Seat&) = delete;
  ~Seat();

  // `mps_team` counts only while all its processes are under MPS.
  void SetTeam(uint64_t mps_team);
  void SetWeight(Bytes size_on_each_gpu);
  void SetRules(double limit, turns::Priority priority);
  turns::Settings settings() const;
  Times times() const;

  // Has a process take turns for as long as the result lives. It keeps neither fd. Returns null if
  // they aren't as wire::Op::kCompute says.
  std::shared_ptr<void> Join(int page, int doorbell);

 private:
  const std::shared_ptr<ComputeScheduler> scheduler_;
  const std::list<SliceTurns>::iterator slice_;
};

}  // namespace gpuslice
