#pragma once

// Declares every version of every entry point under its exported name, with no renaming macros.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <string>
#include <vector>

namespace gpuslice {

// Every driver from R525 on has these.
#define GPUSLICE_NVML_FUNCTIONS(X)            \
  X(nvmlDeviceGetComputeRunningProcesses_v3)  \
  X(nvmlDeviceGetCount_v2)                    \
  X(nvmlDeviceGetGraphicsRunningProcesses_v3) \
  X(nvmlDeviceGetHandleByIndex_v2)            \
  X(nvmlDeviceGetHandleByUUID)                \
  X(nvmlDeviceGetMemoryInfo_v2)               \
  X(nvmlDeviceGetMigMode)                     \
  X(nvmlDeviceGetMinorNumber)                 \
  X(nvmlDeviceGetName)                        \
  X(nvmlDeviceGetP2PStatus)                   \
  X(nvmlDeviceGetUUID)                        \
  X(nvmlDeviceGetUtilizationRates)            \
  X(nvmlDeviceRegisterEvents)                 \
  X(nvmlErrorString)                          \
  X(nvmlEventSetCreate)                       \
  X(nvmlEventSetFree)                         \
  X(nvmlEventSetWait_v2)                      \
  X(nvmlInit_v2)                              \
  X(nvmlSystemGetDriverVersion)

// NVML's entry points, loaded at run time. The library is never unloaded.
struct Nvml {
  // Fills the table from the library `name`, as dlopen finds it. Returns why not, or "".
  std::string Load(const char* name);

  // Returns an entry point that is not in the table, or null.
  void* Find(const char* symbol) const;

  // Returns "" if there is no such device.
  std::string Uuid(nvmlDevice_t device) const;

  void* library = nullptr;
#define GPUSLICE_MEMBER(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  GPUSLICE_NVML_FUNCTIONS(GPUSLICE_MEMBER)
  // Null if the library lacks them.
  GPUSLICE_MEMBER(nvmlDeviceGetFieldValues)
  GPUSLICE_MEMBER(nvmlDeviceGetRemappedRows)
#undef GPUSLICE_MEMBER
};

// Appends all that `list`, one of NVML's Get...RunningProcesses_v3, has for `device`.
nvmlReturn_t ListProcesses(decltype(&nvmlDeviceGetComputeRunningProcesses_v3) list,
                           nvmlDevice_t device, std::vector<nvmlProcessInfo_t>& processes);

}  // namespace gpuslice
