#pragma once

// One GPU with its queues and the driver's time slices, and the agent's turns on it. It
// needs no clock, so a test's result is always the same. Times are in seconds.

#include <deque>
#include <vector>

#include "agent/compute/process_gate.h"

namespace gpuslice {

class GpuModel {
 public:
  // The length of a kernel that waits on the GPU until its process starts another.
  static constexpr double kUntilNextKernel = 1e9;

  struct Launch {
    size_t stream;
    double length;
  };
  // It launches the same round again and again, and records an event in each stream after it.
  struct Thread {
    std::vector<Launch> round;
    size_t rounds_queued = 1;
  };
  struct Program {
    std::vector<Thread> threads;
    size_t queues = 8;  // CUDA_DEVICE_MAX_CONNECTIONS.
  };
  struct Slice {
    turns::Contender contender;
    ProcessGates gates;
    double done = 0;  // The time for which its kernels have really had the GPU, and not waited.
    double switching = 0;  // The time that the GPU has taken to switch to its processes.
  };

  // Without `gated`, the driver alone shares the GPU.
  explicit GpuModel(bool gated = true);
  ~GpuModel();

  // Each program is one process.
  Slice& Add(const turns::Settings& settings, const std::vector<Program>& programs);
  void Run(double seconds);

 private:
  class Process;

  void RunGpu(double seconds);

  const bool gated_;
  std::deque<Slice> slices_;
  std::vector<std::unique_ptr<Process>> processes_;
  size_t current_ = 0;  // The process whose context is on the GPU.
  double switch_left_ = 0;
  double time_slice_left_ = 0;
};

}  // namespace gpuslice
