// Entry points, devices, contexts and NVML.

#include <dlfcn.h>
#include <sys/wait.h>

#include <cstdlib>
#include <thread>

#include "tests/conformance/fixture.h"

namespace gpuslice::conformance {
namespace {

using EntryPoints = Conformance;
using Devices = Conformance;
using Contexts = Conformance;
using Nvml = Conformance;

TEST_F(EntryPoints, GetProcAddressReturnsTheExportForTheVersionAndStreamFlag) {
  constexpr int kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const struct {
    const char* name;
    int version;
    int flags;
    const char* symbol;
  } cases[] = {
      {"cuInit", 13000, 0, "cuInit"},
      {"cuMemAlloc", 13000, 0, "cuMemAlloc_v2"},
      {"cuMemCreate", 13000, kPerThread, "cuMemCreate"},
      {"cuGetProcAddress", 11030, 0, "cuGetProcAddress"},
      {"cuGetProcAddress", 13000, 0, "cuGetProcAddress_v2"},
      {"cuMemAllocAsync", 13000, 0, "cuMemAllocAsync"},
      {"cuMemAllocAsync", 13000, kPerThread, "cuMemAllocAsync_ptsz"},
      {"cuMemcpyHtoD", 13000, kPerThread, "cuMemcpyHtoD_v2_ptds"},
      {"cuCtxCreate", 11030, 0, "cuCtxCreate_v2"},
      {"cuCtxCreate", 12000, 0, "cuCtxCreate_v3"},
      {"cuCtxCreate", 13000, 0, "cuCtxCreate_v4"},
      {"cuCtxSynchronize", 13000, 0, "cuCtxSynchronize_v2"},
      {"cuDevicePrimaryCtxRelease", 7000, 0, "cuDevicePrimaryCtxRelease"},
      {"cuDevicePrimaryCtxRelease", 13000, 0, "cuDevicePrimaryCtxRelease_v2"},
      {"cuIpcOpenMemHandle", 13000, 0, "cuIpcOpenMemHandle_v2"},
  };
  for (const auto& c : cases) {
    void* function = nullptr;
    EXPECT_OK(d.cuGetProcAddress(c.name, &function, c.version, c.flags, nullptr));
    EXPECT_NE(function, nullptr) << c.symbol;
    EXPECT_EQ(function, dlsym(d.cuda, c.symbol)) << c.symbol;
  }
}

TEST_F(EntryPoints, GetProcAddressSaysWhyItFoundNothing) {
  void* function = &d;
  CUdriverProcAddressQueryResult status{};
  EXPECT_OK(d.cuGetProcAddress("cuNoSuchFunction", &function, 13000, 0, &status));
  EXPECT_EQ(function, nullptr);
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  EXPECT_OK(d.cuGetProcAddress("cuMemAllocAsync", &function, 11000, 0, &status));
  EXPECT_EQ(function, nullptr);
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

TEST_F(EntryPoints, ErrorsHaveNames) {
  const char* text = nullptr;
  EXPECT_OK(d.cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT_STREQ(text, "CUDA_ERROR_OUT_OF_MEMORY");
  EXPECT_OK(d.cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT_STREQ(text, "out of memory");
  EXPECT_EQ(d.cuGetErrorName(static_cast<CUresult>(998), &text), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(text, nullptr);
}

TEST_F(EntryPoints, FewWorkBeforeInit) {
  const Peer peer(d, [](Driver& p, Channel&) {
    int number = 0;
    unsigned count = 0;
    void* function = nullptr;
    EXPECT_OK(p.cuDriverGetVersion(&number));
    EXPECT_GE(number, 13000);
    EXPECT_OK(p.cuGetProcAddress("cuInit", &function, 13000, 0, nullptr));
    EXPECT_EQ(p.cuDeviceGetCount(&number), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_EQ(p.nvmlDeviceGetCount(&count), NVML_ERROR_UNINITIALIZED);
  });
}

TEST_F(EntryPoints, AChildForkedAfterInitIsRefused) {
  const pid_t child = fork();
  if (child == 0) {
    CUdeviceptr pointer = 0;
    _exit(d.cuMemAlloc(&pointer, 8));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}

TEST_F(Devices, HaveWhatGpusliceNeeds) {
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 1);
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED), 1);
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED), 1);
  int count = 0;
  CUdevice device = 0;
  EXPECT_OK(d.cuDeviceGetCount(&count));
  EXPECT_EQ(d.cuDeviceGet(&device, count), CUDA_ERROR_INVALID_DEVICE);
}

TEST_F(Devices, AnEmptyVisibleListHidesThemFromCudaButNotFromNvml) {
  const Peer peer(d, [](Driver& p, Channel&) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    EXPECT_EQ(p.cuInit(0), CUDA_ERROR_NO_DEVICE);
    unsigned count = 0;
    EXPECT_OK(p.nvmlInit());
    EXPECT_OK(p.nvmlDeviceGetCount(&count));
    EXPECT_GE(count, 1);
  });
}

TEST_F(Devices, TheVisibleListTakesUuidPrefixesAndEndsAtABadEntry) {
  using Text = std::array<char, 64>;
  Peer peer(d, [](Driver& p, Channel& test) {
    const std::string uuid = test.Receive<Text>().data();
    setenv("CUDA_VISIBLE_DEVICES", (uuid.substr(0, 12) + ",99,0").c_str(), 1);
    Start(p);
    int count = 0;
    EXPECT_OK(p.cuDeviceGetCount(&count));
    EXPECT_EQ(count, 1);
    EXPECT_EQ(UuidOf(p, 0), uuid);
  });
  int count = 0;
  EXPECT_OK(d.cuDeviceGetCount(&count));
  Text uuid{};
  UuidOf(d, count - 1).copy(uuid.data(), uuid.size() - 1);
  peer.Send(uuid);
}

TEST_F(Contexts, InitIsCheapAndUnlistedButAContextIsNeither) {
  Peer peer(d, [](Driver& p, Channel& test) {
    Start(p);
    test.Signal();
    test.Wait();
    StartContext(p);
    test.Signal();
    test.Wait();
  });
  peer.Wait();
  EXPECT_TRUE(Taken(4_MiB));
  EXPECT_EQ(ProcessMemory(d, peer.pid()), std::nullopt);
  peer.Signal();
  peer.Wait();
  // It is 518 MiB on Hopper, and depends on the GPU.
  const Bytes cost = ProcessMemory(d, peer.pid()).value_or(0);
  EXPECT_GT(cost, 100_MiB);
  EXPECT_LT(cost, 1_GiB);
  EXPECT_TRUE(Taken(4_MiB + cost));
  const pid_t pid = peer.pid();
  peer.Kill();
  EXPECT_TRUE(Taken(0));
  EXPECT_EQ(ProcessMemory(d, pid), std::nullopt);
}

TEST_F(Contexts, NeedRoomOnTheCard) {
  Peer peer(d, [](Driver& p, Channel& test) {
    Start(p);
    test.Signal();
    for (int i = 0; i < 2; ++i) {
      test.Wait();
      CUcontext created = nullptr;
      test.Send(p.cuCtxCreate(&created, nullptr, 0, 0));
    }
  });
  peer.Wait();
  const UniqueFd most = Carve(d, RoundDown(FreeMemory(d) - 1_GiB, kPage));
  UniqueFd rest = Carve(d, 960_MiB);
  EXPECT_TRUE(most.valid() && rest.valid());
  peer.Signal();
  EXPECT_EQ(peer.Receive<CUresult>(), CUDA_ERROR_OUT_OF_MEMORY);
  rest.Reset();
  peer.Signal();
  EXPECT_OK(peer.Receive<CUresult>());
}

TEST_F(Contexts, StackUpAndTakeTheirAllocationsWithThem) {
  CUcontext created = nullptr;
  CUcontext current = nullptr;
  CUdeviceptr pointer = 0;
  ASSERT_OK(d.cuCtxCreate(&created, nullptr, 0, 0));
  EXPECT_OK(d.cuMemAlloc(&pointer, 256_MiB));
  EXPECT_OK(d.cuCtxPopCurrent(&current));
  EXPECT_EQ(current, created);
  EXPECT_OK(d.cuCtxPushCurrent(created));
  const Handle handle = Create(d, 64_MiB);
  EXPECT_OK(d.cuCtxDestroy(created));
  EXPECT_OK(d.cuCtxGetCurrent(&current));
  EXPECT_EQ(current, context);
  EXPECT_TRUE(Taken(64_MiB)) << "a VMM handle outlives the context";
  EXPECT_OK(d.cuMemRelease(handle));
}

TEST_F(Contexts, ThePrimaryOneEndsWithItsLastReleaseOrAReset) {
  const Peer peer(d, [](Driver& p, Channel&) {
    const auto active = [&] {
      unsigned flags = 0;
      int state = -1;
      EXPECT_OK(p.cuDevicePrimaryCtxGetState(0, &flags, &state));
      return state;
    };
    CUcontext first = StartContext(p);
    EXPECT_EQ(StartContext(p), first);
    EXPECT_OK(p.cuDevicePrimaryCtxRelease(0));
    EXPECT_EQ(active(), 1);
    EXPECT_OK(p.cuDevicePrimaryCtxRelease(0));
    EXPECT_EQ(active(), 0);

    StartContext(p);
    CUdeviceptr pointer = 0;
    EXPECT_OK(p.cuMemAlloc(&pointer, 64_MiB));
    EXPECT_OK(p.cuDevicePrimaryCtxReset(0));
    EXPECT_EQ(active(), 0);
    EXPECT_EQ(ProcessMemory(p), std::nullopt);
    EXPECT_EQ(p.cuMemAlloc(&pointer, 8), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  });
}

TEST_F(Contexts, AThreadWithoutOneCanFreeButNotAllocate) {
  CUdeviceptr pointer = 0;
  EXPECT_OK(d.cuMemAlloc(&pointer, 8));
  std::thread([&] {
    CUdeviceptr other = 0;
    CUdevice device = 0;
    EXPECT_EQ(d.cuCtxGetDevice(&device), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(d.cuMemAlloc(&other, 8), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_OK(d.cuMemFree(pointer));
  }).join();
}

TEST_F(Contexts, TheStackLimitIsPaidForEveryResidentThread) {
  const Bytes threads = Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                        Attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  size_t limit = 0;
  EXPECT_OK(d.cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
  EXPECT_EQ(limit, 1_KiB);
  EXPECT_OK(d.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 8_KiB));
  EXPECT_TRUE(Charged(7_KiB * threads));
  EXPECT_OK(d.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, limit));
  EXPECT_TRUE(Charged(0));
}

TEST_F(Nvml, NamesADeviceThreeWays) {
  nvmlDevice_t device = NvmlDevice(d);
  nvmlDevice_t other = nullptr;
  unsigned index = 0;
  EXPECT_OK(d.nvmlDeviceGetIndex(device, &index));
  EXPECT_OK(d.nvmlDeviceGetHandleByIndex(index, &other));
  EXPECT_EQ(other, device);
  nvmlPciInfo_t pci{};
  EXPECT_OK(d.nvmlDeviceGetPciInfo(device, &pci));
  EXPECT_EQ(pci.bus, Attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
  EXPECT_OK(d.nvmlDeviceGetHandleByPciBusId(pci.busId, &other));
  EXPECT_EQ(other, device);
  char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE] = {};
  EXPECT_OK(d.nvmlDeviceGetUUID(device, uuid, sizeof uuid));
  EXPECT_EQ(uuid, UuidOf(d, 0));
  EXPECT_EQ(d.nvmlDeviceGetUUID(device, uuid, 8), NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_EQ(d.nvmlDeviceGetHandleByUUID("GPU-00000000-0000-0000-0000-000000000000", &other),
            NVML_ERROR_NOT_FOUND);
}

TEST_F(Nvml, AgreesWithCuda) {
  size_t free = 0;
  size_t total = 0;
  size_t device_total = 0;
  EXPECT_OK(d.cuMemGetInfo(&free, &total));
  EXPECT_OK(d.cuDeviceTotalMem(&device_total, 0));
  EXPECT_EQ(total, device_total);
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  EXPECT_OK(d.nvmlDeviceGetMemoryInfo_v2(NvmlDevice(d), &memory));
  EXPECT_NEAR(memory.free, free, 4_MiB);
  EXPECT_NEAR(memory.total - memory.reserved, total, 4_MiB);
  EXPECT_NEAR(memory.reserved + memory.used + memory.free, memory.total, 1_MiB);

  int cuda_version = 0;
  int nvml_version = 0;
  EXPECT_OK(d.cuDriverGetVersion(&cuda_version));
  EXPECT_OK(d.nvmlSystemGetCudaDriverVersion(&nvml_version));
  EXPECT_EQ(nvml_version, cuda_version);
}

TEST_F(Nvml, SaysHowManyProcessesThereAreWhenGivenNoRoom) {
  unsigned count = 0;
  EXPECT_EQ(d.nvmlDeviceGetComputeRunningProcesses(NvmlDevice(d), &count, nullptr),
            NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_GE(count, 1);
}

TEST_F(Nvml, AWaitForAnXidTimesOut) {
  nvmlEventSet_t set = nullptr;
  ASSERT_OK(d.nvmlEventSetCreate(&set));
  EXPECT_OK(d.nvmlDeviceRegisterEvents(NvmlDevice(d), nvmlEventTypeXidCriticalError, set));
  nvmlEventData_t event{};
  EXPECT_EQ(d.nvmlEventSetWait(set, &event, 1), NVML_ERROR_TIMEOUT);
  EXPECT_OK(d.nvmlEventSetFree(set));
}

}  // namespace
}  // namespace gpuslice::conformance
