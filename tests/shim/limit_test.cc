// Every way to take memory is charged, refused at the limit, and returned.

#include "sim/install.h"
#include "tests/shim/ways.h"

namespace gpuslice::shim_test {
namespace {

constexpr Bytes kStep = 256_MiB;

class EveryWay : public InSlice, public testing::WithParamInterface<Way> {
 protected:
  void SetUp() override {
    InSlice::SetUp();
    SKIP_UNLESS(Simulated() || GetParam().why_only_simulated == nullptr,
                GetParam().why_only_simulated);
  }

  // Takes `size` and gives it back.
  static CUresult Try(Bytes size) {
    const Holding holding = GetParam().take(size);
    if (holding.result == CUDA_SUCCESS) holding.release();
    return holding.result;
  }
};

TEST_P(EveryWay, IsChargedUntilItIsGivenBack) {
  const Holding holding = GetParam().take(2 * kStep);
  ASSERT_OK(holding.result);
  EXPECT_TRUE(Charged(2 * kStep));
  if (holding.address != 0) {
    Mark(holding.address, 2 * kStep, 7);
    EXPECT_TRUE(HasMark(holding.address, 2 * kStep, 7));
  }
  holding.release();
}

TEST_P(EveryWay, IsRefusedMoreThanTheSlice) {
  EXPECT_EQ(Try(RoundUp(Total(), kStep)), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_TRUE(ChargedNoMoreThan(0));
  EXPECT_OK(Try(kStep));
}

// The GPU's headroom could serve this, so only the shim can refuse it.
TEST_P(EveryWay, IsRefusedJustPastTheLimitAndWorksAfterAFree) {
  const Bytes size = RoundDown(Free(), kPage) - kStep / 2;
  const CUdeviceptr ballast = Allocate(size);
  EXPECT_EQ(Try(kStep), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_TRUE(ChargedNoMoreThan(size));
  EXPECT_OK(d.cuMemFree(ballast));
  EXPECT_OK(Try(kStep));
}

TEST_P(EveryWay, CanHaveWhatMemAllocHasFreed) {
  std::vector<CUdeviceptr> blocks(Free() / 100_MiB);
  for (CUdeviceptr& block : blocks) block = Allocate(100_MiB);
  for (CUdeviceptr block : blocks) EXPECT_OK(d.cuMemFree(block));
  EXPECT_OK(Try(RoundDown(Free() - Tolerance(), 64_MiB)));
}

INSTANTIATE_TEST_SUITE_P(Limit, EveryWay, testing::ValuesIn(Ways().begin(), Ways().end()),
                         testing::PrintToStringParamName());

using Limit = InSlice;

TEST_F(Limit, TheDeviceIsAsLargeAsTheSlice) {
  size_t total = 0;
  EXPECT_OK(d.cuDeviceTotalMem(&total, 0));
  EXPECT_EQ(total, Total());
  EXPECT_OK(BEHIND_SHIM(cuDeviceTotalMem_v2)(&total, 0));
  EXPECT_GT(total, Total());
}

TEST_F(Limit, MixedSizesFillTheSliceToTheLastPage) {
  const Bytes free = Free();
  std::vector<std::pair<CUdeviceptr, Bytes>> blocks;
  Bytes taken = 0;
  for (const Bytes size : {700_MiB, 130_MiB, 18_MiB, 1_MiB}) {
    CUdeviceptr address = 0;
    CUresult result = CUDA_SUCCESS;
    while (taken <= Total() && (result = d.cuMemAlloc(&address, size)) == CUDA_SUCCESS) {
      Mark(address, size, blocks.size());
      blocks.emplace_back(address, size);
      taken += size;
    }
    EXPECT_EQ(result, CUDA_ERROR_OUT_OF_MEMORY);
  }
  EXPECT_NEAR(taken, free, Tolerance());
  for (size_t i = 0; i < blocks.size(); ++i) {
    EXPECT_TRUE(HasMark(blocks[i].first, blocks[i].second, i));
    EXPECT_OK(d.cuMemFree(blocks[i].first));
  }
}

TEST_F(Limit, HolesBetweenLiveBlocksServeOneLargeBlock) {
  std::vector<CUdeviceptr> blocks(Free() / 50_MiB);
  for (CUdeviceptr& block : blocks) block = Allocate(50_MiB);
  for (size_t i = 0; i < blocks.size(); i += 2) EXPECT_OK(d.cuMemFree(blocks[i]));
  EXPECT_TRUE(FreeMemoryIsReal());
  for (size_t i = 1; i < blocks.size(); i += 2) EXPECT_OK(d.cuMemFree(blocks[i]));
}

TEST_F(Limit, SmallAllocationsSharePages) {
  std::vector<CUdeviceptr> blocks(1000);
  for (CUdeviceptr& block : blocks) block = Allocate(1000);
  EXPECT_TRUE(Charged(kPage));
  for (CUdeviceptr block : blocks) EXPECT_OK(d.cuMemFree(block));
}

TEST_F(Limit, ALittleManagedMemoryIsCharged) {
  const Bytes before = Used();
  CUdeviceptr address = 0;
  ASSERT_OK(d.cuMemAllocManaged(&address, 4_MiB, CU_MEM_ATTACH_GLOBAL));
  EXPECT_GE(Used(), before + 4_MiB);
  EXPECT_OK(d.cuMemFree(address));
}

TEST_F(Limit, ALargerStackIsLentItsMemoryBeforeTheFirstTry) {
  SKIP_UNLESS(Simulated(), "only the simulator counts calls");
  const sim::Control control(DriverDir());
  const uint64_t before = control.Calls("cuCtxSetLimit");
  EXPECT_OK(d.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 8_KiB));
  EXPECT_EQ(control.Calls("cuCtxSetLimit"), before + 1);
  EXPECT_EQ(d.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, SIZE_MAX), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(d.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1_KiB));
}

TEST_F(Limit, TheDefaultManagedPoolIsCharged) {
  SKIP_UNLESS(BEHIND_SHIM(cuMemGetDefaultMemPool), "this driver has no managed pools");
  const auto get = reinterpret_cast<decltype(&cuMemGetDefaultMemPool)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetDefaultMemPool"));
  CUmemLocation location = OnDevice().location;
  CUmemoryPool pool = nullptr;
  ASSERT_OK(get(&pool, &location, CU_MEM_ALLOCATION_TYPE_MANAGED));
  const Bytes before = Used();
  CUdeviceptr address = 0;
  ASSERT_OK(d.cuMemAllocFromPoolAsync(&address, 4_MiB, pool, nullptr));
  EXPECT_GE(Used(), before + 4_MiB);
  EXPECT_OK(d.cuMemFreeAsync(address, nullptr));
  EXPECT_OK(d.cuCtxSynchronize());
}

TEST_F(Limit, APoolGivesUpWhatItKeepsWhenMemAllocNeedsIt) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = OnDevice().location};
  CUmemoryPool pool = nullptr;
  ASSERT_OK(d.cuMemPoolCreate(&pool, &properties));
  cuuint64_t threshold = UINT64_MAX;
  EXPECT_OK(d.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  const Bytes size = RoundDown(Free() * 3 / 4, kStep);
  for (int round = 0; round < 2; ++round) {  // The second is served from what the pool has kept.
    CUdeviceptr address = 0;
    EXPECT_OK(d.cuMemAllocFromPoolAsync(&address, size, pool, nullptr));
    EXPECT_OK(d.cuMemFreeAsync(address, nullptr));
    EXPECT_OK(d.cuStreamSynchronize(nullptr));
    EXPECT_TRUE(Charged(size));
  }
  EXPECT_OK(d.cuMemFree(Allocate(size)));
  EXPECT_OK(d.cuMemPoolDestroy(pool));
}

TEST_F(Limit, AnAllocationThatOutlivesItsPoolStaysCharged) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = OnDevice().location};
  CUmemoryPool pool = nullptr;
  CUdeviceptr address = 0;
  ASSERT_OK(d.cuMemPoolCreate(&pool, &properties));
  ASSERT_OK(d.cuMemAllocFromPoolAsync(&address, kStep, pool, nullptr));
  EXPECT_OK(d.cuMemPoolDestroy(pool));
  EXPECT_TRUE(Charged(kStep));
  EXPECT_OK(d.cuMemFreeAsync(address, nullptr));
  EXPECT_OK(d.cuStreamSynchronize(nullptr));
}

TEST_F(Limit, FreeMemoryDoesNotMoveWhileTheProgramIsIdle) {
  const CUdeviceptr most = Allocate(RoundDown(Free() * 9 / 10, kPage));
  const Bytes free = Free();
  for (int i = 0; i < 200; ++i) ASSERT_EQ(Free(), free);
  EXPECT_OK(d.cuMemFree(most));
}

}  // namespace
}  // namespace gpuslice::shim_test
