// Contexts are charged, and take their memory with them.

#include "tests/shim/fixture.h"

namespace gpuslice::shim_test {
namespace {

using Contexts = InSlice;

TEST_F(Contexts, AreChargedAndRefusedAtTheLimit) {
  std::vector<CUcontext> made;
  CUresult result = CUDA_SUCCESS;
  const CUdeviceptr ballast = Allocate(Free() - std::min(Free() / 2, 2 * baseline));
  for (Bytes before = Used(); made.size() < 64; before = Used()) {
    CUcontext next = nullptr;
    if ((result = d.cuCtxCreate(&next, nullptr, 0, 0)) != CUDA_SUCCESS) break;
    made.push_back(next);
    EXPECT_GT(Used(), before);
  }
  EXPECT_EQ(result, CUDA_ERROR_OUT_OF_MEMORY);
  ASSERT_FALSE(made.empty());
  CUcontext current = nullptr;
  EXPECT_OK(d.cuCtxGetCurrent(&current));
  EXPECT_EQ(current, made.back());
  // Newest first, so that none stays on this thread's stack.
  for (; !made.empty(); made.pop_back()) EXPECT_OK(d.cuCtxDestroy(made.back()));
  EXPECT_OK(d.cuMemFree(ballast));
}

TEST_F(Contexts, DestroyingOneFreesItsMemoryAndNoOthers) {
  const CUdeviceptr kept = Allocate(1000);
  Mark(kept, 1000, 9);
  CUcontext other = nullptr;
  ASSERT_OK(d.cuCtxCreate(&other, nullptr, 0, 0));
  const CUdeviceptr lost[] = {Allocate(1000), Allocate(1_GiB)};
  EXPECT_OK(d.cuCtxDestroy(other));
  EXPECT_OK(d.cuCtxSetCurrent(context));
  for (CUdeviceptr address : lost) EXPECT_EQ(d.cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(HasMark(kept, 1000, 9));
  EXPECT_OK(d.cuMemFree(kept));
}

TEST_F(Contexts, APointerIsFreedFromAnotherOneWhichStaysCurrent) {
  const CUdeviceptr address = Allocate(64_MiB);
  CUcontext other = nullptr;
  CUcontext current = nullptr;
  ASSERT_OK(d.cuCtxCreate(&other, nullptr, 0, 0));
  EXPECT_OK(d.cuMemFree(address));
  EXPECT_OK(d.cuCtxGetCurrent(&current));
  EXPECT_EQ(current, other);
  EXPECT_OK(d.cuCtxDestroy(other));
}

TEST_F(Contexts, ThePrimaryOneFreesItsMemoryAtResetAndAtItsLastRelease) {
  Peer(d, [](Driver& p, Channel&) {
    CUcontext primary = StartContext(p);
    const Bytes empty = Used();
    Allocate(1_GiB);
    EXPECT_OK(p.cuDevicePrimaryCtxReset(0));
    CUdeviceptr address = 0;
    EXPECT_EQ(p.cuMemAlloc(&address, 8), BEHIND_SHIM(cuMemAlloc_v2)(&address, 8));

    EXPECT_OK(p.cuDevicePrimaryCtxRetain(&primary, 0));
    EXPECT_OK(p.cuCtxSetCurrent(primary));
    EXPECT_TRUE(UseSettlesAt(empty));
    address = Allocate(1_GiB);
    Mark(address, 1_GiB, 4);
    EXPECT_OK(p.cuDevicePrimaryCtxRetain(&primary, 0));
    EXPECT_OK(p.cuDevicePrimaryCtxRelease(0));
    EXPECT_TRUE(HasMark(address, 1_GiB, 4));

    for (int held = 0; held < 2; ++held) p.cuDevicePrimaryCtxRelease(0);
    StartContext(p);
    EXPECT_TRUE(UseSettlesAt(empty));
  });
}

TEST_F(Contexts, AProcessWithoutOneIsChargedForInitOnce) {
  Peer(d, [](Driver& p, Channel&) {
    EXPECT_OK(p.nvmlInit());
    nvmlDevice_t device = nullptr;
    EXPECT_OK(p.nvmlDeviceGetHandleByIndex(0, &device));
    auto used = [&] {
      nvmlMemory_t memory{};
      EXPECT_OK(p.nvmlDeviceGetMemoryInfo(device, &memory));
      return static_cast<Bytes>(memory.used);
    };
    const Bytes before = used();
    EXPECT_EQ(p.cuInit(1), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(used(), before);
    for (int i = 0; i < 2; ++i) EXPECT_OK(p.cuInit(0));
    EXPECT_EQ(used(), before + 4_MiB);
  });
}

TEST_F(Contexts, WithoutOneCallsGetTheDriversAnswer) {
  Peer(d, [](Driver& p, Channel&) {
    CUdeviceptr address = 0;
    EXPECT_EQ(p.cuMemAlloc(&address, 8), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_OK(p.cuInit(0));
    size_t free = 0;
    size_t total = 0;
    EXPECT_EQ(p.cuMemAlloc(&address, 8), BEHIND_SHIM(cuMemAlloc_v2)(&address, 8));
    EXPECT_EQ(p.cuMemGetInfo(&free, &total), BEHIND_SHIM(cuMemGetInfo_v2)(&free, &total));
    EXPECT_EQ(p.cuMemAllocAsync(&address, 8, nullptr),
              BEHIND_SHIM(cuMemAllocAsync)(&address, 8, nullptr));
  });
}

using Detaching = InSlice;

TEST_F(Detaching, TheLastDetachmentEndsAContextAndItsMemory) {
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW);
  auto* attach = reinterpret_cast<CUresult (*)(CUcontext*, unsigned)>(dlsym(cuda, "cuCtxAttach"));
  auto* detach = reinterpret_cast<CUresult (*)(CUcontext)>(dlsym(cuda, "cuCtxDetach"));
  CUcontext own = nullptr;
  ASSERT_OK(d.cuCtxCreate(&own, nullptr, 0, 0));
  const CUdeviceptr address = Allocate(256_MiB);
  Mark(address, 256_MiB, 7);
  ASSERT_OK(attach(&own, 0));
  EXPECT_OK(detach(own));
  EXPECT_TRUE(HasMark(address, 256_MiB, 7));
  EXPECT_OK(detach(own));
  EXPECT_OK(d.cuCtxSetCurrent(context));
  EXPECT_TRUE(Charged(0));
}

}  // namespace
}  // namespace gpuslice::shim_test
