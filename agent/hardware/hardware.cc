#include "agent/hardware/hardware.h"

#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/layout.h"
#include "common/driver_files.h"
#include "common/lookup.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "protocol/wire.h"

namespace gpuslice {
namespace {

constexpr char kSimulateHint[] = "or try gpuslice with no GPU by adding --simulate 2x80Gi";

template <typename... Parts>
absl::Status Unusable(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

absl::Status NoGpu() {
  return Unusable(
      "the NVIDIA driver sees no GPU; check nvidia-smi, CUDA_VISIBLE_DEVICES and "
      "access to /dev/nvidia*, ",
      kSimulateHint);
}

template <typename Table>
absl::Status LoadLibrary(const HardwareOptions& options, const char* name, Table& table) {
  std::optional<fs::path> path = name;
  if (options.simulator_dir) {
    path = *options.simulator_dir / name;
  } else if (options.driver_root) {
    ASSIGN_OR_RETURN(path, FindDriverLibrary(*options.driver_root, name));
  }
  const std::string error =
      path ? table.Load(path->c_str())
           : absl::StrCat(name, " is not under ", options.driver_root->string());
  if (error.empty()) return absl::OkStatus();
  return Unusable("no usable NVIDIA driver (", error,
                  "); install driver R525 or newer, say where "
                  "it is with the agent's --driver-root, ",
                  kSimulateHint);
}

template <typename Function>
fs::path FileOf(Function* function) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(function), &info);
  return fs::absolute(info.dli_fname);
}

// These two return OK for success, and otherwise say that `which` doesn't answer.
absl::Status Answered(const Nvml& nvml, const std::string& which, nvmlReturn_t result) {
  if (result == NVML_SUCCESS) return absl::OkStatus();
  return Unusable(which, " doesn't answer NVML (", nvml.nvmlErrorString(result),
                  "); check nvidia-smi");
}

absl::Status Answered(const Driver& driver, const std::string& which, CUresult result) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return Unusable(which, " doesn't answer CUDA (", driver.ErrorName(result), "); check nvidia-smi");
}

absl::StatusOr<std::string> UuidOf(const Nvml& nvml, const std::string& which,
                                   nvmlDevice_t handle) {
  char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  RETURN_IF_ERROR(Answered(nvml, which, nvml.nvmlDeviceGetUUID(handle, uuid, sizeof(uuid))));
  return uuid;
}

// Returns NoGpu() if CUDA has been told to hide it.
absl::StatusOr<CUdevice> FindOrdinal(const Driver& driver, const std::string& which,
                                     const std::string& uuid) {
  int count = 0;
  absl::Status failure = Answered(driver, which, driver.cuDeviceGetCount(&count));
  for (int i = 0; i < count; ++i) {
    CUdevice device = 0;
    const CUresult result = driver.cuDeviceGet(&device, i);
    const std::string its_uuid = result == CUDA_SUCCESS ? driver.Uuid(device) : "";
    if (its_uuid == uuid) return device;
    if (its_uuid.empty()) failure = Unusable(which, " may not answer CUDA; check nvidia-smi");
  }
  return failure.ok() ? NoGpu() : failure;
}

// An attribute that is newer than the driver counts as false.
absl::StatusOr<bool> Has(const Driver& driver, const std::string& which, CUdevice device,
                         CUdevice_attribute attribute) {
  int value = 0;
  const CUresult result = driver.cuDeviceGetAttribute(&value, attribute, device);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED) return false;
  RETURN_IF_ERROR(Answered(driver, which, result));
  return value != 0;
}

absl::Status CheckVmm(const Driver& driver, const std::string& which, CUdevice device) {
  absl::Status unsupported =
      Unusable(which,
               " doesn't support CUDA virtual memory management (VMM) with shareable "
               "2 MiB pages; use a Pascal or newer GPU, and on a vGPU enable unified memory");
  for (const auto needed : {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                            CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED}) {
    ASSIGN_OR_RETURN(const bool supported, Has(driver, which, device, needed));
    if (!supported) return unsupported;
  }
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  size_t granularity = 0;
  const CUresult result = driver.cuMemGetAllocationGranularity(&granularity, &properties,
                                                               CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  if (result != CUDA_ERROR_NOT_SUPPORTED) RETURN_IF_ERROR(Answered(driver, which, result));
  return granularity != 0 && kPage % granularity == 0 ? absl::OkStatus() : unsupported;
}

absl::Status CheckShareable(const Driver& driver, const std::string& which, CUdevice device,
                            unsigned index) {
  ASSIGN_OR_RETURN(const bool integrated,
                   Has(driver, which, device, CU_DEVICE_ATTRIBUTE_INTEGRATED));
  if (integrated) {
    return Unusable(which,
                    " is integrated, so it has no memory of its own to divide; limit the pods' "
                    "ordinary memory instead, or use a discrete GPU");
  }
  ASSIGN_OR_RETURN(const bool exclusive,
                   Has(driver, which, device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE));
  if (!exclusive) return absl::OkStatus();
  return Unusable(which,
                  " is in a compute mode that allows at most one process; run 'nvidia-smi -i ",
                  index, " -c DEFAULT', and restart the agent");
}

// `init` is what cuInit returned.
absl::StatusOr<Device> OpenDevice(Hardware& hardware, nvmlDevice_t handle, unsigned index,
                                  CUresult init) {
  const Driver& driver = hardware.driver;
  const Nvml& nvml = hardware.nvml;
  Device::Info info;
  char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE] = "unknown";
  nvml.nvmlDeviceGetName(handle, name, sizeof(name));
  info.name = name;
  const std::string which = absl::StrCat("GPU ", index, " (", name, ")");
  ASSIGN_OR_RETURN(info.uuid, UuidOf(nvml, which, handle));

  unsigned mig = 0;
  unsigned pending = 0;
  const nvmlReturn_t asked = nvml.nvmlDeviceGetMigMode(handle, &mig, &pending);
  if (asked != NVML_ERROR_NOT_SUPPORTED) RETURN_IF_ERROR(Answered(nvml, which, asked));
  if (mig == NVML_DEVICE_MIG_ENABLE) {
    return Unusable(which,
                    " is in MIG mode, which gpuslice doesn't support; turn it off with "
                    "'nvidia-smi -i ",
                    index, " -mig 0', or use another GPU");
  }
  if (init != CUDA_SUCCESS && init != CUDA_ERROR_NO_DEVICE) {
    return Unusable("CUDA doesn't start (", driver.ErrorName(init),
                    "); check that nvidia-smi "
                    "works and that the nvidia_uvm module is loaded");
  }
  if (init == CUDA_ERROR_NO_DEVICE) return NoGpu();
  ASSIGN_OR_RETURN(const CUdevice ordinal, FindOrdinal(driver, which, info.uuid));
  RETURN_IF_ERROR(CheckShareable(driver, which, ordinal, index));
  RETURN_IF_ERROR(CheckVmm(driver, which, ordinal));
  ASSIGN_OR_RETURN(const bool numa, Has(driver, which, ordinal, CU_DEVICE_ATTRIBUTE_NUMA_CONFIG));
  if (numa) {
    hardware.warnings.push_back(
        absl::StrCat(which,
                     " is a NUMA node, so the kernel may use its memory outside any slice; load "
                     "the driver with NVreg_CoherentGPUMemoryMode=driver"));
  }
  ASSIGN_OR_RETURN(info.rdma, Has(driver, which, ordinal,
                                  CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
  ASSIGN_OR_RETURN(info.fabric,
                   Has(driver, which, ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED));

  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  RETURN_IF_ERROR(Answered(nvml, which, nvml.nvmlDeviceGetMemoryInfo_v2(handle, &memory)));
  RETURN_IF_ERROR(Answered(nvml, which, nvml.nvmlDeviceGetMinorNumber(handle, &info.minor)));
  info.total = static_cast<Bytes>(memory.total - memory.reserved);
  driver.cuDeviceGetAttribute(&info.compute_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                              ordinal);
  driver.cuDeviceGetAttribute(&info.compute_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                              ordinal);

  // Older drivers, and GPUs that are no NUMA node themselves, have only the CPUs' affinity.
  auto* affinity = reinterpret_cast<decltype(&nvmlDeviceGetMemoryAffinity)>(
      nvml.Find("nvmlDeviceGetMemoryAffinity"));
  int host_numa = -1;
  unsigned long nodes = 0;
  if (driver.cuDeviceGetAttribute(&host_numa, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, ordinal) ==
      CUDA_SUCCESS) {
    info.numa_node = host_numa;
  } else if (affinity != nullptr &&
             affinity(handle, 1, &nodes, NVML_AFFINITY_SCOPE_NODE) == NVML_SUCCESS && nodes != 0) {
    info.numa_node = std::countr_zero(nodes);
  }
  return Device(driver, nvml, ordinal, handle, std::move(info));
}

absl::Status OpenDevices(const HardwareOptions& options, Hardware& hardware) {
  const std::vector<std::string>& only = options.only_gpus;
  const Nvml& nvml = hardware.nvml;
  const CUresult init = hardware.driver.cuInit(0);
  std::set<std::string> unmatched;
  for (const std::string& gpu : only) {
    unsigned index = 0;
    unmatched.insert(absl::SimpleAtoi(gpu, &index) ? absl::StrCat(index)
                                                   : absl::AsciiStrToLower(Trim(gpu)));
  }

  std::vector<absl::Status> skipped;
  unsigned count = 0;
  RETURN_IF_ERROR(Answered(nvml, "the driver", nvml.nvmlDeviceGetCount_v2(&count)));
  absl::Status nameless;  // Why a GPU's UUID is unknown.
  for (unsigned i = 0; i < count && hardware.devices.size() < wire::kMaxGpus; ++i) {
    nvmlDevice_t handle = nullptr;
    const std::string which = absl::StrCat("GPU ", i);
    const absl::Status found =
        Answered(nvml, which, nvml.nvmlDeviceGetHandleByIndex_v2(i, &handle));
    const absl::StatusOr<std::string> uuid = found.ok() ? UuidOf(nvml, which, handle) : found;
    nameless.Update(uuid.status());
    size_t matches = unmatched.erase(absl::StrCat(i));
    if (uuid.ok()) matches += unmatched.erase(absl::AsciiStrToLower(*uuid));
    if (!only.empty() && matches == 0) continue;
    absl::StatusOr<Device> device =
        uuid.ok() ? OpenDevice(hardware, handle, i, init) : uuid.status();
    if (device.ok()) {
      hardware.devices.push_back(*std::move(device));
    } else if (device.status() != NoGpu()) {
      skipped.push_back(device.status());
    }
  }
  if (count > 0 && !unmatched.empty()) {
    skipped.push_back(
        !nameless.ok()
            ? nameless
            : Unusable("--only-gpus names ", Quote(*unmatched.begin()),
                       ", which is no GPU here; 'nvidia-smi -L' lists indexes and UUIDs"));
    if (!options.may_have_lost_gpus) return skipped.back();
  }
  if (hardware.devices.empty()) return skipped.empty() ? NoGpu() : skipped.front();
  for (const absl::Status& why : skipped)
    hardware.warnings.push_back("not slicing a GPU: " + Message(why));
  for (const std::string& warning : hardware.warnings) spdlog::warn("{}", warning);
  return absl::OkStatus();
}

absl::StatusOr<Link> LinkBetween(const Hardware& hardware, const Device& from, const Device& to) {
  if (&from == &to) return Link::kNone;
  const std::string which =
      absl::StrCat("the link from ", from.info().uuid, " to ", to.info().uuid);
  int reachable = 0;
  RETURN_IF_ERROR(
      Answered(hardware.driver, which,
               hardware.driver.cuDeviceCanAccessPeer(&reachable, from.ordinal(), to.ordinal())));
  if (reachable == 0) return Link::kNone;
  nvmlGpuP2PStatus_t status = NVML_P2P_STATUS_UNKNOWN;
  const nvmlReturn_t result = hardware.nvml.nvmlDeviceGetP2PStatus(
      from.handle(), to.handle(), NVML_P2P_CAPS_INDEX_NVLINK, &status);
  // They are peers either way, and the kind of link only breaks ties.
  if (result != NVML_SUCCESS && result != NVML_ERROR_NOT_SUPPORTED)
    spdlog::warn("{}", Message(Answered(hardware.nvml, which, result)));
  return status == NVML_P2P_STATUS_OK ? Link::kNvlink : Link::kPcie;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Hardware>> Hardware::Open(const HardwareOptions& options) {
  auto hardware = std::make_unique<Hardware>();
  RETURN_IF_ERROR(LoadLibrary(options, layout::kCuda, hardware->driver));
  RETURN_IF_ERROR(LoadLibrary(options, layout::kNvml, hardware->nvml));
  const Nvml& nvml = hardware->nvml;
  if (const nvmlReturn_t result = nvml.nvmlInit_v2(); result != NVML_SUCCESS) {
    return Unusable("the NVIDIA driver doesn't answer (", nvml.nvmlErrorString(result),
                    "); check that nvidia-smi works, ", kSimulateHint);
  }
  RETURN_IF_ERROR(OpenDevices(options, *hardware));

  char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = "unknown";
  nvml.nvmlSystemGetDriverVersion(version, sizeof(version));
  hardware->driver_version = version;
  hardware->simulated = options.simulator_dir.has_value();
  hardware->cuda_library = FileOf(hardware->driver.cuInit);
  hardware->nvml_library = FileOf(nvml.nvmlInit_v2);
  hardware->dev_dirs = {options.simulator_dir ? *options.simulator_dir / layout::kSimDevDir
                                              : "/dev"};
  // A driver that runs in a container makes its nodes under its own root.
  if (options.driver_root && !options.simulator_dir)
    hardware->dev_dirs.push_back(*options.driver_root / "dev");
  for (const Device& from : hardware->devices) {
    std::vector<Link>& row = hardware->links.emplace_back();
    for (const Device& to : hardware->devices) {
      ASSIGN_OR_RETURN(row.emplace_back(), LinkBetween(*hardware, from, to));
    }
  }
  return hardware;
}

bool Hardware::Answers(const std::string& uuid) const {
  nvmlDevice_t handle = nullptr;
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  return nvml.nvmlDeviceGetHandleByUUID(uuid.c_str(), &handle) == NVML_SUCCESS &&
         nvml.nvmlDeviceGetMemoryInfo_v2(handle, &memory) == NVML_SUCCESS;
}

absl::StatusOr<std::vector<unsigned>> Hardware::ImexChannels() const {
  std::set<unsigned> channels;
  for (const fs::path& dir : dev_dirs) {
    const absl::StatusOr<std::vector<fs::path>> nodes = ListDirectory(dir / layout::kImexDir);
    if (absl::IsPermissionDenied(nodes.status())) continue;  // This user has none there.
    if (!nodes.ok()) return absl::InternalError(nodes.status().message());
    for (const fs::path& node : *nodes) {
      const std::string name = node.filename();
      unsigned number = 0;
      if (absl::SimpleAtoi(absl::StripPrefix(name, "channel"), &number)) channels.insert(number);
    }
  }
  return std::vector(channels.begin(), channels.end());
}

}  // namespace gpuslice
