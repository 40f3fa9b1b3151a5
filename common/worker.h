#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/mutex.h"

namespace gpuslice {

// A thread that repeats a job, resting in between, until it is destroyed. It logs an error once,
// not at every repeat.
class Worker {
 public:
  using Job = std::function<absl::Status(const std::stop_token&)>;

  Worker(absl::Duration rest, Job job);
  // Asks after each run how long to rest.
  Worker(std::function<absl::Duration()> rest, Job job);
  // For a job that can't fail, and is soon done.
  Worker(absl::Duration rest, std::function<void()> job);

  // Cuts the rest short.
  void Wake() { WakeAndWait(absl::ZeroDuration()); }
  // Also waits, for at most `patience`, until a run that began after this call has ended.
  void WakeAndWait(absl::Duration patience);

  // Whether no run has ended within `limit`.
  bool Stuck(std::chrono::seconds limit) const;

 private:
  using Clock = std::chrono::steady_clock;

  void Run(const std::stop_token& stop);

  const std::function<absl::Duration()> rest_;
  const Job job_;
  mutable Mutex mutex_;
  std::condition_variable_any changed_;
  uint64_t asked_ GPUSLICE_GUARDED_BY(mutex_) = 0;
  uint64_t served_ GPUSLICE_GUARDED_BY(mutex_) = 0;
  Clock::time_point finished_at_ GPUSLICE_GUARDED_BY(mutex_) = Clock::now();
  std::jthread thread_;
};

// Logs the outcomes of something that is tried again and again, when they change.
class ErrorLog {
 public:
  void Note(const absl::Status& status);

 private:
  absl::Status last_;
};

}  // namespace gpuslice
