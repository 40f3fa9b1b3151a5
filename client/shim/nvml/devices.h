#pragma once

// The handlers that show only the slice's GPUs, numbered as CUDA numbers them, with the slice's
// size.

#include <algorithm>
#include <tuple>

#include "client/shim/nvml/query.h"

namespace gpuslice::shim {

inline nvmlReturn_t ListDevices(std::vector<nvmlDevice_t>& devices) {
  const Nvml& nvml = RealNvml();
  unsigned count = 0;
  std::vector<wire::Message> gpus;
  nvmlReturn_t result = nvml.nvmlDeviceGetCount_v2(&count);
  if (result == NVML_SUCCESS) result = QuerySlice(0, gpus);
  for (const wire::Message& gpu : gpus) {
    nvmlDevice_t device = nullptr;
    if (nvml.nvmlDeviceGetHandleByUUID(gpu.text.c_str(), &device) == NVML_SUCCESS)
      devices.push_back(device);
  }
  return result;
}

inline nvmlReturn_t GetCount(decltype(&nvmlDeviceGetCount) real, unsigned* count) {
  std::vector<nvmlDevice_t> devices;
  nvmlReturn_t result = real(count);
  if (result == NVML_SUCCESS) result = ListDevices(devices);
  if (count != nullptr) *count = devices.size();
  return result;
}

inline nvmlReturn_t GetHandle(decltype(&nvmlDeviceGetHandleByIndex), unsigned index,
                              nvmlDevice_t* device) {
  std::vector<nvmlDevice_t> devices;
  if (const nvmlReturn_t result = ListDevices(devices); result != NVML_SUCCESS) return result;
  if (device == nullptr || index >= devices.size()) return NVML_ERROR_INVALID_ARGUMENT;
  *device = devices[index];
  return NVML_SUCCESS;
}

inline nvmlReturn_t GetIndex(decltype(&nvmlDeviceGetIndex) real, nvmlDevice_t device,
                             unsigned* index) {
  std::vector<nvmlDevice_t> devices;
  nvmlReturn_t result = real(device, index);
  if (result == NVML_SUCCESS) result = ListDevices(devices);
  if (result != NVML_SUCCESS) return result;
  *index = std::ranges::find(devices, device) - devices.begin();
  return *index < devices.size() ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}

template <typename Real, typename Memory>
nvmlReturn_t GetMemory(Real real, nvmlDevice_t device, Memory* memory) {
  wire::Message gpu;
  nvmlReturn_t result = real(device, memory);
  if (result != NVML_SUCCESS) return result;
  result = QueryGpu(device, 0, gpu);
  memory->total = gpu.head.bytes;
  memory->used = gpu.head.used;
  memory->free = gpu.head.bytes - gpu.head.used;
  if constexpr (requires { memory->reserved; }) memory->reserved = 0;
  return result;
}

template <typename Real, typename Name>
nvmlReturn_t FindHandle(Real real, Name name, nvmlDevice_t* device) {
  nvmlReturn_t result = real(name, device);
  wire::Message gpu;
  if (result == NVML_SUCCESS) result = QueryGpu(*device, 0, gpu);
  return result == NVML_ERROR_NO_PERMISSION ? NVML_ERROR_NOT_FOUND : result;
}

// The last two arguments are a count and an array of devices.
template <typename Real, typename... Arguments>
nvmlReturn_t FilterDevices(Real real, Arguments... arguments) {
  constexpr size_t kCount = sizeof...(Arguments) - 2;
  constexpr unsigned kMostDevices = 256;
  std::tuple all(arguments...);
  unsigned* count = std::get<kCount>(all);
  nvmlDevice_t* devices = std::get<kCount + 1>(all);
  if (count == nullptr) return real(arguments...);

  std::vector<nvmlDevice_t> found(kMostDevices), ours;
  unsigned size = kMostDevices;
  std::get<kCount>(all) = &size;
  std::get<kCount + 1>(all) = found.data();
  nvmlReturn_t result = std::apply(real, all);
  if (result == NVML_SUCCESS) result = ListDevices(ours);
  if (result != NVML_SUCCESS) return result;
  found.resize(size);
  std::erase_if(found, [&](nvmlDevice_t each) { return std::ranges::count(ours, each) == 0; });
  const unsigned room = std::exchange(*count, found.size());
  if (room == 0 || devices == nullptr) return NVML_SUCCESS;  // It asks only how many there are.
  if (room < found.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::ranges::copy(found, devices);
  return NVML_SUCCESS;
}

}  // namespace gpuslice::shim
