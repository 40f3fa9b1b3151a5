#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/unique_fd.h"
#include "gpu/driver.h"
#include "gpu/nvml.h"

namespace gpuslice {

// What NVML charges to each process that has a context.
using ProcessMemory = std::map<pid_t, Bytes>;

inline std::optional<Bytes> MemoryOf(pid_t pid, const ProcessMemory& sample) {
  const auto at = sample.find(pid);
  return at == sample.end() ? std::nullopt : std::optional(at->second);
}

// One GPU, as the agent uses it: without a context. Thread-safe.
class Device {
 public:
  struct Info {
    std::string uuid;
    std::string name;
    unsigned minor = 0;
    Bytes total = 0;  // Less what the driver keeps for itself.
    int numa_node = -1;
    int compute_major = 0;
    int compute_minor = 0;
    bool rdma = false;
    bool fabric = false;
  };

  // `driver` and `nvml` must outlive it.
  Device(const Driver& driver, const Nvml& nvml, CUdevice ordinal, nvmlDevice_t handle, Info info)
      : driver_(&driver),
        nvml_(&nvml),
        ordinal_(ordinal),
        handle_(handle),
        info_(std::move(info)) {}

  const Info& info() const { return info_; }
  CUdevice ordinal() const { return ordinal_; }
  nvmlDevice_t handle() const { return handle_; }

  // Returns the fd of new memory, which reads as zeros.
  absl::StatusOr<UniqueFd> Allocate(Bytes size) const;

  // These return nullopt while NVML fails.
  std::optional<Bytes> FreeMemory() const;
  std::optional<ProcessMemory> Processes() const;

 private:
  const Driver* driver_;
  const Nvml* nvml_;
  CUdevice ordinal_;
  nvmlDevice_t handle_;
  Info info_;
};

}  // namespace gpuslice
