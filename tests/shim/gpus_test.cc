// Slices of several GPUs, and GPUs that a process can see though they aren't in its slice.

#include "sim/install.h"
#include "tests/shim/ways.h"

namespace gpuslice::shim_test {
namespace {

int DeviceCount() {
  int count = 0;
  EXPECT_OK(Shim().cuDeviceGetCount(&count));
  return count;
}

// Makes a context current for as long as it lives.
class In {
 public:
  explicit In(CUcontext context) { EXPECT_OK(Shim().cuCtxPushCurrent(context)); }
  In(const In&) = delete;
  ~In() { EXPECT_OK(Shim().cuCtxPopCurrent(nullptr)); }
};

// Adds a context on the slice's last GPU.
class Gpus : public InSlice {
 protected:
  void SetUp() override {
    InSlice::SetUp();
    SKIP_UNLESS(last > 0, "the slice has one GPU");
    far = NewContext(last);
    const In in(far);
    far_baseline = Used();
  }

  void TearDown() override {
    if (far != nullptr) {
      EXPECT_TRUE(FarCharged(0));
      EXPECT_OK(d.cuCtxDestroy(far));
    }
    InSlice::TearDown();
  }

  CUcontext NewContext(CUdevice device) {
    CUcontext made = nullptr;
    EXPECT_OK(d.cuCtxCreate(&made, nullptr, 0, device));
    EXPECT_OK(d.cuCtxPopCurrent(&made));
    return made;
  }

  testing::AssertionResult FarCharged(Bytes size) {
    const In in(far);
    return UseSettlesAt(far_baseline + size);
  }

  const CUdevice last = (Start(d), DeviceCount() - 1);
  CUcontext far = nullptr;
  Bytes far_baseline = 0;
};

TEST_F(Gpus, EachHasABudgetOfItsOwn) {
  const Bytes size = RoundDown(Free(), kPage);
  const CUdeviceptr all = Allocate(size);
  for (const Way& way : Ways()) {
    if (way.why_only_simulated != nullptr && !Simulated()) continue;
    SCOPED_TRACE(way.name);
    const In in(far);
    const Holding holding = way.take(1_GiB);
    ASSERT_OK(holding.result);
    EXPECT_TRUE(FarCharged(1_GiB));
    holding.release();
  }
  EXPECT_TRUE(Charged(size));
  EXPECT_OK(d.cuMemFree(all));
}

TEST_F(Gpus, TheOneThatIsAskedForIsChargedNotTheCurrentOne) {
  CUstream stream = nullptr;
  {
    const In in(far);
    ASSERT_OK(d.cuStreamCreate(&stream, 0));
  }
  const Handle handle = Create(d, 1_GiB, OnDevice(last));
  CUdeviceptr address = 0;
  EXPECT_OK(d.cuMemAllocAsync(&address, 1_GiB, stream));
  EXPECT_TRUE(Charged(0));
  EXPECT_TRUE(FarCharged(2_GiB));
  EXPECT_OK(d.cuMemFreeAsync(address, stream));
  EXPECT_OK(d.cuStreamSynchronize(stream));
  EXPECT_OK(d.cuMemRelease(handle));
}

class PeerAccess : public Gpus {
 protected:
  void SetUp() override {
    Gpus::SetUp();
    if (IsSkipped()) return;
    SKIP_UNLESS(Simulated(), "on a real GPU only a kernel needs peer access");
  }

  bool CanRead(CUcontext reader, CUdeviceptr address) {
    const In in(reader);
    uint32_t word = 0;
    return d.cuMemcpyDtoH(&word, address, sizeof word) == CUDA_SUCCESS;
  }

  void Enable(CUcontext reader, CUcontext owner) {
    const In in(reader);
    EXPECT_OK(d.cuCtxEnablePeerAccess(owner, 0));
  }

  void Disable(CUcontext reader, CUcontext owner) {
    const In in(reader);
    EXPECT_OK(d.cuCtxDisablePeerAccess(owner));
  }
};

TEST_F(PeerAccess, CoversEarlierAndLaterMemoryUntilItIsRevoked) {
  std::vector<CUdeviceptr> ends = {Allocate(600_MiB) + 600_MiB - 4};
  EXPECT_FALSE(CanRead(far, ends[0]));
  Enable(far, context);
  ends.push_back(Allocate(700_MiB) + 700_MiB - 4);
  for (CUdeviceptr end : ends) EXPECT_TRUE(CanRead(far, end));
  Disable(far, context);
  ends.push_back(Allocate(4));
  for (CUdeviceptr end : ends) {
    EXPECT_FALSE(CanRead(far, end));
    EXPECT_TRUE(CanRead(context, end));
    CUdeviceptr base = 0;
    EXPECT_OK(d.cuMemGetAddressRange(&base, nullptr, end));
    EXPECT_OK(d.cuMemFree(base));
  }
}

TEST_F(PeerAccess, MakesAFreeWaitForTheReadersWork) {
  const CUdeviceptr address = Allocate(kPage);
  Enable(far, context);
  const sim::Control control(DriverDir());
  const bool arena = UsesArena();  // Otherwise the driver's own free does that waiting.
  const char* waits = arena ? "cuCtxSynchronize" : "cuMemFree";
  const uint64_t before = control.Calls(waits);
  EXPECT_OK(d.cuMemFree(address));
  EXPECT_EQ(control.Calls(waits) - before, arena ? 2 : 1);
}

TEST_F(PeerAccess, GoesOneWay) {
  Enable(far, context);
  const In in(far);
  const CUdeviceptr address = Allocate(kPage);
  EXPECT_FALSE(CanRead(context, address));
  EXPECT_OK(d.cuMemFree(address));
}

TEST_F(PeerAccess, EndsWithTheContextThatHadIt) {
  const CUdeviceptr address = Allocate(kPage);
  CUcontext reader = NewContext(last);
  Enable(reader, context);
  EXPECT_TRUE(CanRead(reader, address));
  EXPECT_OK(d.cuCtxDestroy(reader));
  EXPECT_FALSE(CanRead(far, address));
  EXPECT_OK(d.cuMemFree(address));
}

TEST_F(PeerAccess, OfOneContextOutlastsItsRevocationForAnother) {
  const CUdeviceptr address = Allocate(kPage);
  CUcontext other = NewContext(last);
  Enable(far, context);
  Enable(other, context);
  Disable(other, context);
  EXPECT_TRUE(CanRead(far, address));
  EXPECT_OK(d.cuCtxDestroy(other));
  EXPECT_TRUE(CanRead(far, address));
  EXPECT_OK(d.cuMemFree(address));
}

TEST_F(PeerAccess, ComesWithAnIpcHandleFromAnotherGpu) {
  const CUdeviceptr address = Allocate(8_MiB);
  Mark(address, 8_MiB, 8);
  CUipcMemHandle handle{};
  EXPECT_OK(d.cuIpcGetMemHandle(&handle, address));
  Peer(d, [](Driver& p, Channel& test) {
    Start(p);
    StartContext(p, DeviceCount() - 1);
    CUdeviceptr view = 0;
    ASSERT_OK(p.cuIpcOpenMemHandle(&view, test.Receive<CUipcMemHandle>(),
                                   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    EXPECT_TRUE(HasMark(view, 8_MiB, 8));
    EXPECT_OK(p.cuIpcCloseMemHandle(view));
  }).Send(handle);
  EXPECT_OK(d.cuMemFree(address));
}

TEST(AGpuOutsideTheSlice, GivesNoMemoryAndGetsNoAccess) {
  Driver& d = Shim();
  // Only a driver that was started behind the shim's back shows such a GPU.
  ASSERT_OK(BEHIND_SHIM(cuInit)(0));
  Start(d);
  std::vector<CUdevice> inside;
  std::vector<CUdevice> outside;
  for (CUdevice device = 0; device < DeviceCount(); ++device) {
    size_t total = 0;
    EXPECT_OK(d.cuDeviceTotalMem(&total, device));
    (total > 0 ? inside : outside).push_back(device);
  }
  SKIP_UNLESS(!outside.empty(), "only the slice's GPUs are visible");
  unsigned listed = 0;
  EXPECT_OK(d.nvmlDeviceGetCount(&listed));
  EXPECT_EQ(listed, inside.size());

  StartContext(d, inside.at(0));
  const Mapping mapping(d, {Create(d, kPage, OnDevice(inside[0]))}, kPage, inside[0]);
  for (const CUdevice device : outside) {
    const CUmemAllocationProp there = OnDevice(device);
    const CUmemPoolProps pool_there{.allocType = there.type, .location = there.location};
    CUcontext context = nullptr;
    Handle handle = 0;
    CUmemoryPool pool = nullptr;
    CUdeviceptr address = 0;
    nvmlDevice_t hidden = nullptr;
    EXPECT_EQ(d.cuDevicePrimaryCtxRetain(&context, device), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(d.cuCtxCreate(&context, nullptr, 0, device), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(d.cuMemCreate(&handle, kPage, &there, 0), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(d.cuMemPoolCreate(&pool, &pool_there), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_OK(d.cuDeviceGetDefaultMemPool(&pool, device));
    EXPECT_EQ(d.cuMemAllocFromPoolAsync(&address, kPage, pool, nullptr), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(SetAccess(d, mapping.base(), kPage, kReadOnly, device), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(d.nvmlDeviceGetHandleByUUID(UuidOf(d, device).c_str(), &hidden),
              NVML_ERROR_NOT_FOUND);
  }
}

}  // namespace
}  // namespace gpuslice::shim_test
