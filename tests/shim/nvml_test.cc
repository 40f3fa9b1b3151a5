// NVML shows the slice, and agrees with CUDA.

#include "tests/shim/fixture.h"

namespace gpuslice::shim_test {
namespace {

using NvmlTwin = InSlice;

#define NVML(name) \
  reinterpret_cast<decltype(&::name)>(dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), #name))

TEST_F(NvmlTwin, BothVersionsAgreeWithMemGetInfo) {
  const CUdeviceptr address = Allocate(300_MiB);
  const Mapping mapping(d, {Create(d, 200_MiB)}, 200_MiB);
  EXPECT_TRUE(Charged(500_MiB));
  nvmlMemory_t v1{};
  nvmlMemory_v2_t v2{.version = nvmlMemory_v2};
  EXPECT_OK(d.nvmlDeviceGetMemoryInfo(NvmlDevice(d), &v1));
  EXPECT_OK(d.nvmlDeviceGetMemoryInfo_v2(NvmlDevice(d), &v2));
  const std::vector<Bytes> expected = {Total(), Used(), Free()};
  EXPECT_EQ((std::vector{Bytes(v1.total), Bytes(v1.used), Bytes(v1.free)}), expected);
  EXPECT_EQ((std::vector{Bytes(v2.total), Bytes(v2.used), Bytes(v2.free)}), expected);
  EXPECT_EQ(v2.reserved, 0);
  EXPECT_OK(d.cuMemFree(address));
}

TEST_F(NvmlTwin, ListsTheSlicesGpus) {
  int devices = 0;
  unsigned count = 0;
  EXPECT_OK(d.cuDeviceGetCount(&devices));
  EXPECT_OK(d.nvmlDeviceGetCount(&count));
  EXPECT_EQ(count, devices);
  nvmlDevice_t device = nullptr;
  for (unsigned i = 0; i < count; ++i) {
    unsigned index = count;
    EXPECT_OK(d.nvmlDeviceGetHandleByIndex(i, &device));
    EXPECT_OK(d.nvmlDeviceGetIndex(device, &index));
    EXPECT_EQ(index, i);
    EXPECT_EQ(device, NvmlDevice(d, static_cast<CUdevice>(i))) << "CUDA's GPU of that number";
  }
  unsigned near = 0;
  if (NVML(nvmlSystemGetTopologyGpuSet)(0, &near, nullptr) == NVML_SUCCESS) {
    EXPECT_LE(near, count);
  }
  EXPECT_EQ(d.nvmlDeviceGetHandleByIndex(count, &device), NVML_ERROR_INVALID_ARGUMENT);
}

TEST_F(NvmlTwin, ListsTheSlicesProcessesWithTheirUse) {
  Peer sibling(d, [](Driver& p, Channel& test) {
    StartContext(p);
    test.Signal();
    test.Wait();
    Allocate(512_MiB);
    test.Signal();
    test.Wait();
  });
  sibling.Wait();
  const Bytes ours = ProcessMemory(d).value_or(0);
  const Bytes theirs = ProcessMemory(d, sibling.pid()).value_or(0);
  sibling.Signal();
  sibling.Wait();
  EXPECT_EQ(ProcessMemory(d), ours);
  EXPECT_NEAR(ProcessMemory(d, sibling.pid()).value_or(0), theirs + 512_MiB, Tolerance());

  unsigned count = 0;
  EXPECT_EQ(d.nvmlDeviceGetComputeRunningProcesses(NvmlDevice(d), &count, nullptr),
            NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_EQ(count, 2);
  sibling.Signal();
}

// test_shim_suite.py also runs this beside another slice's process.
TEST_F(NvmlTwin, EveryOtherListOfProcessesAgrees) {
  const CUdeviceptr address = Allocate(300_MiB);
  nvmlDevice_t device = NvmlDevice(d);
  const auto pid = static_cast<unsigned>(getpid());

  nvmlProcessDetail_v1_t details[8];
  nvmlProcessDetailList_t list{nvmlProcessDetailList_v1, 0, 8, details};
  ASSERT_OK(NVML(nvmlDeviceGetRunningProcessDetailList)(device, &list));
  ASSERT_EQ(list.numProcArrayEntries, 1);
  EXPECT_EQ(details[0].pid, pid);
  EXPECT_EQ(details[0].usedGpuMemory, ProcessMemory(d));

  unsigned count = 0;
  EXPECT_OK(NVML(nvmlDeviceGetMPSComputeRunningProcesses_v3)(device, &count, nullptr));
  EXPECT_EQ(count, 0);

  // A real driver has these two only for a busy process, and with accounting turned on.
  nvmlProcessUtilizationSample_t samples[128];
  count = 128;
  if (NVML(nvmlDeviceGetProcessUtilization)(device, samples, &count, 0) == NVML_SUCCESS ||
      Simulated()) {
    EXPECT_EQ(count, 1);
    EXPECT_EQ(samples[0].pid, pid);
  }
  unsigned pids[4096];
  count = 4096;
  const nvmlReturn_t listed = NVML(nvmlDeviceGetAccountingPids)(device, &count, pids);
  if ((listed == NVML_SUCCESS && count > 0) || Simulated()) {
    EXPECT_EQ(std::vector(pids, pids + count), std::vector{pid});
  }
  EXPECT_OK(d.cuMemFree(address));
}

TEST_F(NvmlTwin, BadArgumentsGetNvmlsAnswer) {
  EXPECT_EQ(d.nvmlDeviceGetCount(nullptr), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(d.nvmlDeviceGetHandleByIndex(0, nullptr), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(d.nvmlDeviceGetMemoryInfo(NvmlDevice(d), nullptr), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(d.nvmlDeviceGetComputeRunningProcesses(NvmlDevice(d), nullptr, nullptr),
            NVML_ERROR_INVALID_ARGUMENT);
  nvmlMemory_v2_t unversioned{};
  EXPECT_NE(d.nvmlDeviceGetMemoryInfo_v2(NvmlDevice(d), &unversioned), NVML_SUCCESS);
}

}  // namespace
}  // namespace gpuslice::shim_test
