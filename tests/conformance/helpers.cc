#include "tests/conformance/helpers.h"

#include <chrono>
#include <cstdlib>
#include <thread>

namespace gpuslice::conformance {

void Start(Driver& d) {
  EXPECT_OK(d.cuInit(0));
  EXPECT_OK(d.nvmlInit());
}

CUcontext StartContext(Driver& d, CUdevice device) {
  Start(d);
  CUcontext context = nullptr;
  EXPECT_OK(d.cuDevicePrimaryCtxRetain(&context, device));
  EXPECT_OK(d.cuCtxSetCurrent(context));
  return context;
}

std::string UuidOf(Driver& d, CUdevice device) {
  CUuuid uuid{};
  EXPECT_OK(d.cuDeviceGetUuid(&uuid, device));
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(uuid.bytes[i]));
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += digits;
  }
  return text;
}

nvmlDevice_t NvmlDevice(Driver& d, CUdevice device) {
  nvmlDevice_t handle = nullptr;
  EXPECT_OK(d.nvmlDeviceGetHandleByUUID(UuidOf(d, device).c_str(), &handle));
  return handle;
}

Bytes FreeMemory(Driver& d, CUdevice device) {
  nvmlMemory_t memory{};
  EXPECT_OK(d.nvmlDeviceGetMemoryInfo(NvmlDevice(d, device), &memory));
  return memory.free;
}

std::optional<Bytes> ProcessMemory(Driver& d, pid_t pid) {
  nvmlProcessInfo_t processes[64] = {};
  unsigned count = std::size(processes);
  EXPECT_OK(d.nvmlDeviceGetComputeRunningProcesses(NvmlDevice(d), &count, processes));
  for (const nvmlProcessInfo_t& process : processes) {
    if (process.pid == static_cast<unsigned>(pid)) return process.usedGpuMemory;
  }
  return std::nullopt;
}

CUmemAllocationProp OnDevice(CUdevice device, CUmemAllocationHandleType type) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .requestedHandleTypes = type,
          .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

Handle Create(Driver& d, Bytes size, const CUmemAllocationProp& properties) {
  Handle handle = 0;
  EXPECT_OK(d.cuMemCreate(&handle, size, &properties, 0));
  return handle;
}

UniqueFd Export(Driver& d, Handle handle) {
  int fd = -1;
  EXPECT_OK(d.cuMemExportToShareableHandle(&fd, handle, kPosix, 0));
  return UniqueFd(fd);
}

Handle Import(Driver& d, int fd) {
  Handle handle = 0;
  EXPECT_OK(d.cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(fd), kPosix));
  return handle;
}

UniqueFd Carve(Driver& d, Bytes size, CUdevice device) {
  const CUmemAllocationProp properties = OnDevice(device);
  Handle handle = 0;
  if (const CUresult result = d.cuMemCreate(&handle, size, &properties, 0); result != 0) {
    EXPECT_EQ(result, CUDA_ERROR_OUT_OF_MEMORY);
    return {};
  }
  UniqueFd fd = Export(d, handle);
  EXPECT_OK(d.cuMemRelease(handle));
  return fd;
}

CUresult SetAccess(Driver& d, CUdeviceptr address, Bytes size, CUmemAccess_flags flags,
                   CUdevice device) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  return d.cuMemSetAccess(address, size, &access, 1);
}

uint32_t ReadWord(Driver& d, CUdeviceptr address) {
  uint32_t value = 0xbad;
  EXPECT_OK(d.cuMemcpyDtoH(&value, address, sizeof value));
  return value;
}

void WriteWord(Driver& d, CUdeviceptr address, uint32_t value) {
  EXPECT_OK(d.cuMemcpyHtoD(address, &value, sizeof value));
  EXPECT_OK(d.cuCtxSynchronize());
}

Mapping::Mapping(Driver& d, const std::vector<Handle>& handles, Bytes size, CUdevice device)
    : d_(d), size_(size * std::ssize(handles)) {
  EXPECT_OK(d.cuMemAddressReserve(&base_, size_, 0, 0, 0));
  for (size_t i = 0; i < handles.size(); ++i) {
    EXPECT_OK(d.cuMemMap(base_ + i * size, size, 0, handles[i], 0));
    EXPECT_OK(d.cuMemRelease(handles[i]));
  }
  EXPECT_OK(SetAccess(d, base_, size_, kReadWrite, device));
}

Mapping::~Mapping() {
  EXPECT_OK(d_.cuMemUnmap(base_, size_));
  EXPECT_OK(d_.cuMemAddressFree(base_, size_));
}

testing::AssertionResult SettlesAt(Bytes expected, const std::function<Bytes()>& measure) {
  constexpr Bytes kSlack = 12_MiB;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (true) {
    const bool last_try = std::chrono::steady_clock::now() > deadline;
    const Bytes actual = measure();
    if (std::abs(actual - expected) <= kSlack) return testing::AssertionSuccess();
    if (last_try) {
      return testing::AssertionFailure()
             << "it is " << actual / 1_MiB << " MiB, not " << expected / 1_MiB << " MiB";
    }
    std::this_thread::yield();
  }
}

}  // namespace gpuslice::conformance
