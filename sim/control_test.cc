// Faults, counters, XIDs, unannounced growth and topology.

#include <dlfcn.h>

#include <thread>

#include "sim/test_machine.h"

namespace gpuslice::conformance {
namespace {

CUresult CountDevices(const Driver& d) {
  int count = 0;
  return d.cuDeviceGetCount(&count);
}

TEST(Faults, HitTheNthCallsAndHaveNoOtherEffect) {
  TestMachine m("1x8Gi");
  StartContext(m.d);
  const Bytes free = m.control.FreeMemory(0);
  m.control.Fail(
      {.function = "cuMemAlloc", .result = CUDA_ERROR_OUT_OF_MEMORY, .nth = 2, .times = 2});
  CUdeviceptr pointer = 0;
  for (const int expected : {0, 2, 2, 0}) {
    EXPECT_OK(CountDevices(m.d));
    EXPECT_EQ(m.d.cuMemAlloc(&pointer, kPage), expected);
  }
  EXPECT_EQ(m.control.FreeMemory(0), free - 2 * kPage);
  EXPECT_EQ(m.control.Calls("cuMemAlloc_v2"), 4);
  EXPECT_EQ(m.control.PendingFaults(), 0);
}

TEST(Faults, ForAnyFunctionSpareNvmlAndErrorNames) {
  TestMachine m("1x8Gi");
  m.control.Fail({.nth = 2, .times = 100});
  const char* name = nullptr;
  EXPECT_OK(m.d.cuInit(0));
  EXPECT_OK(m.d.nvmlInit());
  EXPECT_OK(m.d.cuGetErrorName(CUDA_ERROR_UNKNOWN, &name));
  EXPECT_EQ(CountDevices(m.d), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(m.control.Calls(""), 2);
  m.control.ClearFaults();
  EXPECT_OK(CountDevices(m.d));
  m.control.Fail({.function = "nvmlShutdown", .result = NVML_ERROR_TIMEOUT});
  EXPECT_EQ(m.d.nvmlShutdown(), NVML_ERROR_TIMEOUT);
}

TEST(Faults, CanNameAProcessOrAProgram) {
  TestMachine m("1x8Gi");
  m.control.Fail({.function = "cuInit", .result = CUDA_ERROR_NO_DEVICE, .program = "peer"});
  m.control.Fail({.function = "cuDeviceGetCount", .pid = getpid()});
  EXPECT_OK(m.d.cuInit(0));
  Peer(m.d, [](Driver& d, Channel& test) {
    EXPECT_EQ(d.cuInit(0), CUDA_ERROR_NO_DEVICE);
    EXPECT_OK(d.cuInit(0));
    EXPECT_OK(CountDevices(d));
    test.Signal();
  }).Wait();
  EXPECT_EQ(CountDevices(m.d), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(m.control.Calls("cuInit"), 3);
}

TEST(Control, RefusesMisuse) {
  TestMachine m("1x8Gi");
  EXPECT_THROW(m.control.Fail({.function = "cuMemAloc"}), std::runtime_error);
  EXPECT_THROW(m.control.Fail({.nth = 0}), std::runtime_error);
  EXPECT_THROW(m.control.FreeMemory(1), std::runtime_error);
  EXPECT_THROW(sim::Control(m.dir.path() / "dev"), std::runtime_error);
}

TEST(Xids, WakeAWaiterThatRegisteredTheGpu) {
  TestMachine m("2x8Gi");
  Start(m.d);
  m.control.RaiseXid(1, 13);
  nvmlEventSet_t set = nullptr;
  EXPECT_OK(m.d.nvmlEventSetCreate(&set));
  EXPECT_OK(m.d.nvmlDeviceRegisterEvents(NvmlDevice(m.d, 1), nvmlEventTypeXidCriticalError, set));
  nvmlEventData_t event{};
  std::thread waiter([&] { EXPECT_OK(m.d.nvmlEventSetWait(set, &event, 600'000)); });
  while (m.control.Calls("nvmlEventSetWait") == 0) std::this_thread::yield();
  nvmlDevice_t second = NvmlDevice(m.d, 1);  // A waiter doesn't block other calls.
  m.control.RaiseXid(0, 31);
  m.control.RaiseXid(1, 48);
  waiter.join();
  EXPECT_EQ(event.device, second);
  EXPECT_EQ(event.eventData, 48);
  EXPECT_EQ(m.d.nvmlEventSetWait(set, &event, 0), NVML_ERROR_TIMEOUT);
}

TEST(Xids, ALostGpuFailsAloneUntilItIsRestored) {
  TestMachine m("2x8Gi");
  Start(m.d);
  nvmlDevice_t first = NvmlDevice(m.d, 0);
  nvmlEventSet_t set = nullptr;
  EXPECT_OK(m.d.nvmlEventSetCreate(&set));
  EXPECT_OK(m.d.nvmlDeviceRegisterEvents(first, nvmlEventTypeXidCriticalError, set));

  m.control.LoseGpu(0);
  nvmlEventData_t event{};
  EXPECT_OK(m.d.nvmlEventSetWait(set, &event, 0));
  EXPECT_EQ(event.eventData, 79);
  nvmlMemory_t memory{};
  EXPECT_EQ(m.d.nvmlDeviceGetMemoryInfo(first, &memory), NVML_ERROR_GPU_IS_LOST);
  Handle handle = 0;
  const CUmemAllocationProp properties = OnDevice(0);
  EXPECT_EQ(m.d.cuMemCreate(&handle, kPage, &properties, 0), CUDA_ERROR_DEVICE_UNAVAILABLE);
  EXPECT_TRUE(Carve(m.d, kPage, 1).valid());

  m.control.RestoreGpu(0);
  EXPECT_OK(m.d.nvmlDeviceGetMemoryInfo(first, &memory));
  EXPECT_TRUE(Carve(m.d, kPage, 0).valid());
}

TEST(Growth, ModulesAndUnannouncedMemoryAreChargedAndEndWithTheContext) {
  TestMachine m("1x1Gi");
  StartContext(m.d);
  const auto grow = reinterpret_cast<sim::GrowContextFunction>(dlsym(m.d.cuda, sim::kGrowContext));
  CUmodule module = nullptr;
  EXPECT_OK(m.d.cuModuleLoadData(&module, sim::ModuleImage(100_MiB).c_str()));
  EXPECT_OK(grow(50_MiB));
  EXPECT_EQ(ProcessMemory(m.d), 668_MiB);
  EXPECT_EQ(grow(1_GiB), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(grow(-10_MiB));
  EXPECT_OK(m.d.cuModuleUnload(module));
  EXPECT_EQ(ProcessMemory(m.d), 558_MiB);
  EXPECT_OK(m.d.cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(m.control.FreeMemory(0), 1_GiB - 4_MiB);
}

// How GPU 0 reaches GPUs 1 to 3: N for NVLink, P for PCIe, - for not at all.
std::string Links(std::string_view spec) {
  TestMachine m(spec);
  Start(m.d);
  const Mapping mapping(m.d, {Create(m.d, kPage)}, kPage);
  std::string links;
  for (int other = 1; other < 4; ++other) {
    const auto has = [&](nvmlGpuP2PCapsIndex_t index) {
      nvmlGpuP2PStatus_t status{};
      EXPECT_OK(
          m.d.nvmlDeviceGetP2PStatus(NvmlDevice(m.d, 0), NvmlDevice(m.d, other), index, &status));
      return status == NVML_P2P_STATUS_OK;
    };
    int peers = -1;
    EXPECT_OK(m.d.cuDeviceCanAccessPeer(&peers, other, 0));
    EXPECT_EQ(has(NVML_P2P_CAPS_INDEX_READ), peers);
    EXPECT_EQ(SetAccess(m.d, mapping.base(), kPage, kReadWrite, other) == CUDA_SUCCESS, peers);
    unsigned node = 9;
    EXPECT_OK(m.d.nvmlDeviceGetNumaNodeId(NvmlDevice(m.d, other), &node));
    EXPECT_EQ(node, other / 2);
    links += has(NVML_P2P_CAPS_INDEX_NVLINK) ? 'N' : peers == 1 ? 'P' : '-';
  }
  return links;
}

TEST(Topology, CudaAndNvmlAgree) {
  EXPECT_EQ(Links("4x8Gi"), "NNN");
  EXPECT_EQ(Links("4x8Gi,topology=pairs"), "NPP");
  EXPECT_EQ(Links("4x8Gi,topology=pcie"), "PPP");
  EXPECT_EQ(Links("4x8Gi,topology=none"), "---");
}

TEST(Topology, EachKindOfMemoryNeedsItsOwnGrant) {
  TestMachine m("2x8Gi");
  Driver& d = m.d;
  CUcontext first = StartContext(d, 0);
  const Mapping mapping(d, {Create(d, kPage)}, kPage);
  CUdeviceptr plain = 0;
  CUdeviceptr pooled = 0;
  CUmemoryPool pool = nullptr;
  EXPECT_OK(d.cuMemAlloc(&plain, 8));
  EXPECT_OK(d.cuMemAllocAsync(&pooled, 8, nullptr));
  EXPECT_OK(d.cuDeviceGetDefaultMemPool(&pool, 0));
  StartContext(d, 1);
  const auto writable = [&] {
    std::string marks;
    for (const CUdeviceptr pointer : {plain, pooled, mapping.base()}) {
      marks += d.cuMemsetD8(pointer, 1, 4) == CUDA_SUCCESS ? 'w' : '-';
    }
    return marks;
  };

  EXPECT_EQ(writable(), "---");
  EXPECT_OK(d.cuCtxEnablePeerAccess(first, 0));
  EXPECT_EQ(writable(), "w--");
  const CUmemAccessDesc grant{OnDevice(1).location, kReadWrite};
  EXPECT_OK(d.cuMemPoolSetAccess(pool, &grant, 1));
  EXPECT_EQ(writable(), "ww-");
  EXPECT_OK(SetAccess(d, mapping.base(), kPage, kReadWrite, 1));
  EXPECT_EQ(writable(), "www");
  EXPECT_OK(SetAccess(d, mapping.base(), kPage, kReadOnly, 1));
  EXPECT_OK(d.cuCtxDisablePeerAccess(first));
  EXPECT_EQ(writable(), "-w-");
  EXPECT_EQ(ReadWord(d, mapping.base()), 0x01010101);
}

}  // namespace
}  // namespace gpuslice::conformance
