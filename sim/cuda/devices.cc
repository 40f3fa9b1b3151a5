// Which GPUs the process sees, and what they can do.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "sim/cuda/process.h"
#include "sim/text.h"

namespace gpuslice::sim::cuda {
namespace {

constexpr Bytes kInitCost = 4_MiB;

// `name` is an index into `gpus`, or the start of exactly one UUID.
std::optional<int> Resolve(std::string_view name, const std::vector<int>& gpus) {
  while (name.starts_with(' ')) name.remove_prefix(1);
  if (const auto index = ParseNumber<size_t>(name)) {
    return *index < gpus.size() ? std::optional(gpus[*index]) : std::nullopt;
  }
  const auto matches = [&](int gpu) { return Self().machine.UuidText(gpu).starts_with(name); };
  if (!name.starts_with("GPU-") || std::ranges::count_if(gpus, matches) != 1) return std::nullopt;
  return *std::ranges::find_if(gpus, matches);
}

std::vector<int> ChosenGpus() {
  std::vector<int> gpus = Self().machine.VisibleGpus();
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return gpus;
  std::vector<int> chosen;
  for (const std::string_view name : Split(list, ',')) {
    const std::optional<int> gpu = Resolve(name, gpus);
    if (!gpu) break;  // The driver keeps what came before a bad entry.
    Require(std::ranges::count(chosen, *gpu) == 0, CUDA_ERROR_INVALID_DEVICE);
    chosen.push_back(*gpu);
  }
  return chosen;
}

int Attribute(CUdevice_attribute attribute, int gpu) {
  const Spec& spec = Self().spec();
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:  // Even without an IMEX channel.
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return spec.vmm;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
      return spec.rdma;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return spec.rdma && spec.vmm;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return kMultiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return kThreadsPerMultiprocessor;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT:
      return 32;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
      return Block::kAlignment;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return spec.integrated;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return spec.exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
    case CU_DEVICE_ATTRIBUTE_NUMA_CONFIG:
      return spec.numa_memory ? CU_DEVICE_NUMA_CONFIG_NUMA_NODE : CU_DEVICE_NUMA_CONFIG_NONE;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return Spec::PciBus(gpu);
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
      return spec.NumaNode(gpu);
    default:
      Require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
      return 0;
  }
}

}  // namespace

Device::Device(int minor)
    : gpu(minor), account(minor), driver(account, /*listed=*/false), graph_reserved(account) {
  driver.Resize(kInitCost);
}

void FindDevices() {
  std::vector<std::unique_ptr<Device>> devices;
  for (const int gpu : ChosenGpus()) devices.push_back(std::make_unique<Device>(gpu));
  Require(!devices.empty(), CUDA_ERROR_NO_DEVICE);
  Self().devices = std::move(devices);
}

Device& GetDevice(CUdevice device) {
  Require(device >= 0 && device < std::ssize(Self().devices), CUDA_ERROR_INVALID_DEVICE);
  return *Self().devices[device];
}

Device& WorkingDevice(CUdevice device) {
  Device& found = GetDevice(device);
  Require(!Self().machine.state().gpus[found.gpu].lost, CUDA_ERROR_DEVICE_UNAVAILABLE);
  return found;
}

std::optional<CUdevice> DeviceOfGpu(int gpu) {
  for (CUdevice device = 0; device < std::ssize(Self().devices); ++device) {
    if (Self().devices[device]->gpu == gpu) return device;
  }
  return std::nullopt;
}

bool CanReach(CUdevice from, CUdevice to) {
  return Self().spec().ArePeers(GetDevice(from).gpu, GetDevice(to).gpu) || from == to;
}

void DeviceGet(CUdevice* device, int ordinal) {
  GetDevice(ordinal);
  Deref(device) = ordinal;
}

void DeviceGetCount(int* count) { Deref(count) = std::ssize(Self().devices); }

void DeviceGetName(char* name, int length, CUdevice device) {
  GetDevice(device);
  Require(name != nullptr && length > 0);
  std::snprintf(name, length, "%s", kGpuName);
}

void DeviceGetUuid(CUuuid* uuid, CUdevice device) {
  const Uuid& bytes = Self().machine.state().gpus[GetDevice(device).gpu].uuid;
  std::memcpy(Deref(uuid).bytes, bytes.data(), bytes.size());
}

void DeviceGetPCIBusId(char* id, int length, CUdevice device) {
  Require(id != nullptr && length > 0);
  std::snprintf(id, length, "0000:%02X:00.0", Spec::PciBus(GetDevice(device).gpu));
}

void DeviceTotalMem(size_t* bytes, CUdevice device) {
  GetDevice(device);
  Deref(bytes) = Self().spec().memory;
}

void DeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  Deref(value) = Attribute(attribute, GetDevice(device).gpu);
}

void DeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  Deref(can) = CanReach(device, peer) && device != peer;
}

void DeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from,
                           CUdevice to) {
  Require(from != to, CUDA_ERROR_INVALID_DEVICE);
  const bool nvlink = Self().spec().HaveNvLink(GetDevice(from).gpu, GetDevice(to).gpu);
  switch (attribute) {
    case CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK:
      Deref(value) = nvlink ? 0 : 1;
      break;
    case CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED:
      Deref(value) = nvlink;
      break;
    case CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED:
    case CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED:
      Deref(value) = CanReach(from, to);
      break;
    default:
      throw Error{CUDA_ERROR_INVALID_VALUE};
  }
}

}  // namespace gpuslice::sim::cuda
