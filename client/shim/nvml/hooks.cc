// The exports of the shim's twin, which stands in for libnvidia-ml.so.1 and shows only the slice.

#include "client/shim/nvml/devices.h"
#include "client/shim/nvml/processes.h"
#include "client/shim/nvml/smi_table.h"
#include "client/shim/support/signature.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Programs still call those.

// The symbol, its number of arguments, and its handler, which gets NVML's own function first.
#define GPUSLICE_NVML_HOOKS(X)                                     \
  X(nvmlDeviceGetCount, 1, GetCount)                               \
  X(nvmlDeviceGetCount_v2, 1, GetCount)                            \
  X(nvmlDeviceGetHandleByIndex, 2, GetHandle)                      \
  X(nvmlDeviceGetHandleByIndex_v2, 2, GetHandle)                   \
  X(nvmlDeviceGetHandleByPciBusId, 2, FindHandle)                  \
  X(nvmlDeviceGetHandleByPciBusId_v2, 2, FindHandle)               \
  X(nvmlDeviceGetHandleBySerial, 2, FindHandle)                    \
  X(nvmlDeviceGetHandleByUUID, 2, FindHandle)                      \
  X(nvmlDeviceGetHandleByUUIDV, 2, FindHandle)                     \
  X(nvmlDeviceGetIndex, 2, GetIndex)                               \
  X(nvmlDeviceGetTopologyNearestGpus, 4, FilterDevices)            \
  X(nvmlSystemGetTopologyGpuSet, 3, FilterDevices)                 \
  X(nvmlUnitGetDevices, 3, FilterDevices)                          \
  X(nvmlDeviceGetMemoryInfo, 2, GetMemory)                         \
  X(nvmlDeviceGetMemoryInfo_v2, 2, GetMemory)                      \
  X(nvmlDeviceGetComputeRunningProcesses, 3, GetProcesses)         \
  X(nvmlDeviceGetComputeRunningProcesses_v2, 3, GetProcesses)      \
  X(nvmlDeviceGetComputeRunningProcesses_v3, 3, GetProcesses)      \
  X(nvmlDeviceGetGraphicsRunningProcesses, 3, GetNoProcesses)      \
  X(nvmlDeviceGetGraphicsRunningProcesses_v2, 3, GetNoProcesses)   \
  X(nvmlDeviceGetGraphicsRunningProcesses_v3, 3, GetNoProcesses)   \
  X(nvmlDeviceGetMPSComputeRunningProcesses, 3, GetNoProcesses)    \
  X(nvmlDeviceGetMPSComputeRunningProcesses_v2, 3, GetNoProcesses) \
  X(nvmlDeviceGetMPSComputeRunningProcesses_v3, 3, GetNoProcesses) \
  X(nvmlDeviceGetRunningProcessDetailList, 2, GetProcessDetails)   \
  X(nvmlDeviceGetProcessUtilization, 4, GetUtilization)            \
  X(nvmlDeviceGetProcessesUtilizationInfo, 2, GetUtilizationInfo)  \
  X(nvmlDeviceGetAccountingPids, 3, FilterProcesses)               \
  X(nvmlDeviceGetAccountingStats, 3, GetAccountingStats)           \
  X(nvmlDeviceGetEncoderSessions, 3, FilterProcesses)              \
  X(nvmlDeviceGetFBCSessions, 3, FilterProcesses)                  \
  X(nvmlInternalGetExportTable, 2, GetExportTable)

namespace gpuslice::shim {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUSLICE_EXPORT(name, count, handler)                                        \
  extern "C" nvmlReturn_t name(GPUSLICE_PARAMETERS_##count(::name)) {                \
    try {                                                                            \
      const auto real = reinterpret_cast<decltype(&::name)>(RealNvml().Find(#name)); \
      return real != nullptr ? handler(real, GPUSLICE_ARGUMENTS_##count)             \
                             : NVML_ERROR_FUNCTION_NOT_FOUND;                        \
    } catch (const std::exception&) {                                                \
      return NVML_ERROR_MEMORY;                                                      \
    }                                                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)
GPUSLICE_NVML_HOOKS(GPUSLICE_EXPORT)

}  // namespace gpuslice::shim
