#include "gpu/nvml.h"

#include "gpu/loader.h"

namespace gpuslice {

std::string Nvml::Load(const char* name) {
  Loader loader(name);
  library = loader.library();
#define GPUSLICE_BIND(function) loader.Bind(#function, function);
  GPUSLICE_NVML_FUNCTIONS(GPUSLICE_BIND)
#undef GPUSLICE_BIND
  loader.BindIfThere("nvmlDeviceGetFieldValues", nvmlDeviceGetFieldValues);
  loader.BindIfThere("nvmlDeviceGetRemappedRows", nvmlDeviceGetRemappedRows);
  return loader.error();
}

void* Nvml::Find(const char* symbol) const {
  return library == nullptr ? nullptr : dlsym(library, symbol);
}

std::string Nvml::Uuid(nvmlDevice_t device) const {
  char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  return nvmlDeviceGetUUID(device, uuid, sizeof(uuid)) == NVML_SUCCESS ? uuid : "";
}

nvmlReturn_t ListProcesses(decltype(&nvmlDeviceGetComputeRunningProcesses_v3) list,
                           nvmlDevice_t device, std::vector<nvmlProcessInfo_t>& processes) {
  const size_t before = processes.size();
  nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
  unsigned count = 0;
  for (unsigned room = 128; result == NVML_ERROR_INSUFFICIENT_SIZE && room <= 1 << 16; room *= 8) {
    processes.resize(before + room);
    count = room;
    result = list(device, &count, &processes[before]);
  }
  processes.resize(before + (result == NVML_SUCCESS ? count : 0));
  return result;
}

}  // namespace gpuslice
