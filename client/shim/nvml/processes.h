#pragma once

// The handlers that show only the slice's processes, by the pids that those have in their
// container.

#include <algorithm>
#include <span>

#include "client/shim/nvml/query.h"

namespace gpuslice::shim {

template <typename Process>
nvmlReturn_t ListSliceProcesses(nvmlDevice_t device, unsigned& count, Process* processes) {
  wire::Message gpu;
  const nvmlReturn_t result = QueryGpu(device, wire::kProcesses, gpu);
  if (result != NVML_SUCCESS) return result;
  if (std::exchange(count, gpu.entries.size()) < gpu.entries.size())
    return NVML_ERROR_INSUFFICIENT_SIZE;
  if (processes == nullptr && !gpu.entries.empty()) return NVML_ERROR_INVALID_ARGUMENT;
  for (const wire::Entry& entry : gpu.entries) {
    Process& process = *processes++ = {};
    process.pid = entry.id;
    process.usedGpuMemory = entry.bytes;
    if constexpr (requires { process.gpuInstanceId; })
      process.gpuInstanceId = process.computeInstanceId = ~0U;
  }
  return NVML_SUCCESS;
}

template <typename Real, typename Process>
nvmlReturn_t GetProcesses(Real real, nvmlDevice_t device, unsigned* count, Process* processes) {
  unsigned none = 0;
  const nvmlReturn_t result = real(device, count == nullptr ? nullptr : &none, nullptr);
  if (count == nullptr || (result != NVML_SUCCESS && result != NVML_ERROR_INSUFFICIENT_SIZE))
    return result;
  return ListSliceProcesses(device, *count, processes);
}

// All of the slice's processes are in the compute list.
template <typename Real, typename Process>
nvmlReturn_t GetNoProcesses(Real real, nvmlDevice_t device, unsigned* count, Process*) {
  if (count != nullptr) *count = 0;
  const nvmlReturn_t result = real(device, count, nullptr);
  if (count != nullptr) *count = 0;
  return result == NVML_ERROR_INSUFFICIENT_SIZE ? NVML_SUCCESS : result;
}

inline nvmlReturn_t GetProcessDetails(decltype(&nvmlDeviceGetRunningProcessDetailList) real,
                                      nvmlDevice_t device, nvmlProcessDetailList_t* list) {
  constexpr unsigned kComputeMode = 0;
  if (list == nullptr) return real(device, list);
  nvmlProcessDetailList_t none{list->version, list->mode};
  const nvmlReturn_t result = real(device, &none);
  if (result != NVML_SUCCESS && result != NVML_ERROR_INSUFFICIENT_SIZE) return result;
  if (list->mode == kComputeMode)
    return ListSliceProcesses(device, list->numProcArrayEntries, list->procArray);
  list->numProcArrayEntries = 0;
  return NVML_SUCCESS;
}

inline unsigned& PidOf(unsigned& pid) { return pid; }
template <typename Item>
unsigned& PidOf(Item& item) {
  return item.pid;
}

// Removes other processes from a list that NVML has made. Some drivers give the host's pids.
template <typename Item>
nvmlReturn_t KeepSliceProcesses(nvmlDevice_t device, unsigned& count, Item* items) {
  if (items == nullptr || count == 0) return NVML_SUCCESS;
  const std::span all(items, std::exchange(count, 0));
  wire::Message gpu;
  const nvmlReturn_t result = QueryGpu(device, wire::kProcesses | wire::kHostPids, gpu);
  for (Item item : all) {
    auto ours = std::ranges::find(gpu.entries, PidOf(item), &wire::Entry::id);
    if (ours == gpu.entries.end())
      ours = std::ranges::find(gpu.entries, PidOf(item), &wire::Entry::bytes);
    if (ours == gpu.entries.end()) continue;
    PidOf(item) = ours->id;
    items[count++] = item;
  }
  return result;
}

template <typename Real, typename Item>
nvmlReturn_t FilterProcesses(Real real, nvmlDevice_t device, unsigned* count, Item* items) {
  const bool asks_for_size = count == nullptr || *count == 0;
  const nvmlReturn_t result = real(device, count, items);
  if (result != NVML_SUCCESS || asks_for_size) return result;
  return KeepSliceProcesses(device, *count, items);
}

template <typename Sample>
nvmlReturn_t KeepSliceSamples(nvmlDevice_t device, unsigned& count, Sample* samples) {
  const nvmlReturn_t result = KeepSliceProcesses(device, count, samples);
  return result == NVML_SUCCESS && count == 0 ? NVML_ERROR_NOT_FOUND : result;
}

inline nvmlReturn_t GetUtilization(decltype(&nvmlDeviceGetProcessUtilization) real,
                                   nvmlDevice_t device, nvmlProcessUtilizationSample_t* samples,
                                   unsigned* count, unsigned long long since) {
  const nvmlReturn_t result = real(device, samples, count, since);
  return result == NVML_SUCCESS ? KeepSliceSamples(device, *count, samples) : result;
}

inline nvmlReturn_t GetUtilizationInfo(decltype(&nvmlDeviceGetProcessesUtilizationInfo) real,
                                       nvmlDevice_t device, nvmlProcessesUtilizationInfo_t* info) {
  const nvmlReturn_t result = real(device, info);
  if (result != NVML_SUCCESS) return result;
  return KeepSliceSamples(device, info->processSamplesCount, info->procUtilArray);
}

inline nvmlReturn_t GetAccountingStats(decltype(&nvmlDeviceGetAccountingStats) real,
                                       nvmlDevice_t device, unsigned pid,
                                       nvmlAccountingStats_t* stats) {
  nvmlReturn_t result = real(device, pid, stats);
  if (result != NVML_SUCCESS && result != NVML_ERROR_NOT_FOUND) return result;
  wire::Message pids, use;
  if (QueryGpu(device, wire::kProcesses | wire::kHostPids, pids) == NVML_SUCCESS)
    QueryGpu(device, wire::kProcesses, use);
  const auto ours = std::ranges::find(pids.entries, pid, &wire::Entry::id);
  const auto used = std::ranges::find(use.entries, pid, &wire::Entry::id);
  if (ours == pids.entries.end() || used == use.entries.end()) return NVML_ERROR_NOT_FOUND;
  if (result == NVML_ERROR_NOT_FOUND) result = real(device, ours->bytes, stats);
  if (result == NVML_SUCCESS)
    stats->maxMemoryUsage = std::max<unsigned long long>(stats->maxMemoryUsage, used->bytes);
  return result;
}

}  // namespace gpuslice::shim
