#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/hardware/hardware.h"
#include "agent/hardware/host.h"
#include "base/mutex.h"

namespace gpuslice {

struct HealthOptions {
  // Those for which NVIDIA's catalogue says only to restart the program, and 43, 45 and 109, which
  // follow from a program's errors too.
  std::set<unsigned> harmless_xids = {
      8,   11,  13,  25,  31,  32,  39,  40,  41,  43,  45,  60,  68,  69,  70,  71,  72,
      75,  76,  77,  80,  82,  83,  84,  85,  86,  88,  89,  94,  96,  97,  98,  99,  100,
      101, 102, 103, 104, 105, 109, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139};
  std::chrono::seconds recovery{60};  // How long a GPU must go without a fault to be healthy again.
};

// Follows the GPUs' faults through NVML. GPUs are known by their index in the hardware's devices.
class Health {
 public:
  struct Report {
    std::string fault;  // Empty if it is healthy.
    std::optional<unsigned> utilization_percent;
    std::map<unsigned, int64_t> xids;
  };

  // The references must outlive it.
  Health(HealthOptions options, const Hardware& hardware, const Host& host);
  ~Health();

  // Carries over a fault that an earlier agent saw.
  void Restore(size_t gpu, const std::string& fault);

  // Returns the GPUs that have failed or recovered since the last call. Call it from one thread.
  std::vector<size_t> Check();

  // Thread-safe, and never waits for the driver.
  Report ReportOn(size_t gpu) const;

 private:
  struct Gpu {
    Report report;
    Time last_fault;
    std::optional<Time> silent_since;
    nvmlReturn_t registration = NVML_ERROR_UNINITIALIZED;  // For its XIDs.
  };

  void ReadXids();
  nvmlReturn_t Register(const Device& device);
  void Examine(const Device& device, Gpu& gpu);
  bool Works(const Device& device) const;
  void Fail(Gpu& gpu, const std::string& fault) const;
  void Publish();

  const HealthOptions options_;
  const Hardware& hardware_;
  const Host& host_;
  nvmlEventSet_t events_ = nullptr;
  bool xids_unreadable_ = false;  // At the last try.
  std::vector<Gpu> gpus_;

  mutable Mutex mutex_;
  std::vector<Report> reports_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice
