// What NVML says about the GPUs and their processes.

#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "sim/nvml/session.h"

namespace gpuslice::sim::nvml {
namespace {

constexpr char kDriverVersion[] = "580.0.0";
constexpr unsigned kPciDeviceId = 0x233010de;
constexpr unsigned kNoInstance = 0xffffffff;  // A process that isn't in a MIG instance.

const Spec& TheSpec() { return Self().machine.spec(); }

void CopyText(const std::string& text, char* buffer, unsigned length) {
  Require(buffer != nullptr);
  Require(text.size() < length, NVML_ERROR_INSUFFICIENT_SIZE);
  std::memcpy(buffer, text.c_str(), text.size() + 1);
}

nvmlPciInfo_t PciInfo(int gpu) {
  nvmlPciInfo_t info{.bus = static_cast<uint8_t>(Spec::PciBus(gpu)), .pciDeviceId = kPciDeviceId};
  std::snprintf(info.busId, sizeof info.busId, "00000000:%02X:00.0", info.bus);
  std::snprintf(info.busIdLegacy, sizeof info.busIdLegacy, "0000:%02X:00.0", info.bus);
  return info;
}

template <typename Predicate>
void FindHandle(nvmlDevice_t* device, const Predicate& matches) {
  const auto gpu = std::ranges::find_if(Self().gpus, matches);
  Require(gpu != Self().gpus.end(), NVML_ERROR_NOT_FOUND);
  Deref(device) = HandleOf(GpuOf(HandleOf(*gpu)));
}

template <typename Info>
void ListProcesses(nvmlDevice_t device, unsigned* count, Info* infos) {
  const int gpu = GpuOf(device);
  const std::vector<ProcessTable::Entry> entries = Self().processes.List(gpu);
  const unsigned room = std::exchange(Deref(count), entries.size());
  if (entries.empty()) return;
  Require(entries.size() <= room, NVML_ERROR_INSUFFICIENT_SIZE);
  Require(infos != nullptr);
  std::map<uint32_t, Bytes> inherited = Self().memory.Inherited(gpu);
  for (const ProcessTable::Entry& entry : entries) {
    Info& info = *infos++;
    info.pid = entry.pid;
    info.usedGpuMemory = entry.used + inherited[entry.index];
    if constexpr (requires { info.gpuInstanceId; }) {
      info.gpuInstanceId = info.computeInstanceId = kNoInstance;
    }
  }
}

}  // namespace

nvmlDevice_t HandleOf(int gpu) { return reinterpret_cast<nvmlDevice_t>(intptr_t{gpu} + 1); }

int GpuOf(nvmlDevice_t device) {
  const auto gpu = std::ranges::find(Self().gpus, device, HandleOf);
  Require(gpu != Self().gpus.end());
  Require(!Self().machine.state().gpus[*gpu].lost, NVML_ERROR_GPU_IS_LOST);
  return *gpu;
}

void SystemGetDriverVersion(char* version, unsigned length) {
  CopyText(kDriverVersion, version, length);
}

void SystemGetNvmlVersion(char* version, unsigned length) {
  CopyText(std::to_string(kCudaVersion / 1000) + "." + kDriverVersion, version, length);
}

void SystemGetCudaDriverVersion(int* version) { Deref(version) = kCudaVersion; }

void DeviceGetCount(unsigned* count) { Deref(count) = Self().gpus.size(); }

void DeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  Require(index < Self().gpus.size());
  FindHandle(device, [&](int gpu) { return gpu == Self().gpus[index]; });
}

void DeviceGetHandleByUuid(const char* uuid, nvmlDevice_t* device) {
  Require(uuid != nullptr);
  FindHandle(device, [&](int gpu) { return Self().machine.UuidText(gpu) == uuid; });
}

void DeviceGetHandleByPciBusId(const char* id, nvmlDevice_t* device) {
  Require(id != nullptr);
  FindHandle(device, [&](int gpu) {
    const nvmlPciInfo_t info = PciInfo(gpu);
    return strcasecmp(id, info.busId) == 0 || strcasecmp(id, info.busIdLegacy) == 0;
  });
}

void DeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  Deref(index) = std::ranges::find(Self().gpus, GpuOf(device)) - Self().gpus.begin();
}

void DeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  GpuOf(device);
  CopyText(kGpuName, name, length);
}

void DeviceGetUuid(nvmlDevice_t device, char* uuid, unsigned length) {
  CopyText(Self().machine.UuidText(GpuOf(device)), uuid, length);
}

void DeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) { Deref(minor) = GpuOf(device); }

void DeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t* info) {
  Deref(info) = PciInfo(GpuOf(device));
}

void DeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  Deref(memory).free = Self().memory.FreeBytes(GpuOf(device));
  memory->total = TheSpec().memory;
  memory->used = memory->total - memory->free;
}

void DeviceGetMemoryInfoV2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  Require(Deref(memory).version == nvmlMemory_v2, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
  nvmlMemory_t plain{};
  DeviceGetMemoryInfo(device, &plain);
  *memory = {
      .version = nvmlMemory_v2, .total = plain.total, .free = plain.free, .used = plain.used};
}

void DeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  GpuOf(device);
  Deref(current) = Deref(pending) =
      TheSpec().mig ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
}

void DeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  GpuOf(device);
  Deref(utilization) = {};
}

void DeviceGetP2PStatus(nvmlDevice_t first, nvmlDevice_t second, nvmlGpuP2PCapsIndex_t index,
                        nvmlGpuP2PStatus_t* status) {
  const int a = GpuOf(first);
  const int b = GpuOf(second);
  Require(index < NVML_P2P_CAPS_INDEX_UNKNOWN);
  const bool needs_nvlink =
      index == NVML_P2P_CAPS_INDEX_NVLINK || index == NVML_P2P_CAPS_INDEX_ATOMICS;
  const bool works =
      a == b || (needs_nvlink ? TheSpec().HaveNvLink(a, b) : TheSpec().ArePeers(a, b));
  Deref(status) = works ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
}

void DeviceGetNumaNodeId(nvmlDevice_t device, unsigned* node) {
  Deref(node) = TheSpec().NumaNode(GpuOf(device));
}

void ComputeProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* infos) {
  ListProcesses(device, count, infos);
}

void ComputeProcessesV1(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v1_t* infos) {
  ListProcesses(device, count, infos);
}

void ProcessDetails(nvmlDevice_t device, nvmlProcessDetailList_t* list) {
  Require(Deref(list).version == nvmlProcessDetailList_v1, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
  if (list->mode != 0) return GraphicsProcesses(device, &list->numProcArrayEntries, nullptr);
  ListProcesses(device, &list->numProcArrayEntries, list->procArray);
}

void ProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t* samples,
                        unsigned* count, unsigned long long) {
  const std::vector<ProcessTable::Entry> entries = Self().processes.List(GpuOf(device));
  const unsigned room = std::exchange(Deref(count), entries.size());
  Require(!entries.empty(), NVML_ERROR_NOT_FOUND);
  Require(samples != nullptr && entries.size() <= room, NVML_ERROR_INSUFFICIENT_SIZE);
  for (const ProcessTable::Entry& entry : entries) *samples++ = {static_cast<unsigned>(entry.pid)};
}

void AccountingPids(nvmlDevice_t device, unsigned* count, unsigned* pids) {
  const std::vector<ProcessTable::Entry> entries = Self().processes.List(GpuOf(device));
  Require(entries.size() <= std::exchange(Deref(count), entries.size()),
          NVML_ERROR_INSUFFICIENT_SIZE);
  for (const ProcessTable::Entry& entry : entries) Deref(pids++) = entry.pid;
}

void GpusNearCpu(unsigned, unsigned* count, nvmlDevice_t* devices) {
  const unsigned room = std::exchange(Deref(count), Self().gpus.size());
  if (room == 0) return;
  Require(room >= Self().gpus.size() && devices != nullptr);
  std::ranges::transform(Self().gpus, devices, HandleOf);
}

void GraphicsProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t*) {
  GpuOf(device);
  Deref(count) = 0;
}

void GraphicsProcessesV1(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v1_t*) {
  GraphicsProcesses(device, count, nullptr);
}

}  // namespace gpuslice::sim::nvml
