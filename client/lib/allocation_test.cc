// Ordinary allocations and pools.

#include "client/lib/allocation.h"

#include "client/lib/test_machine.h"

namespace gpuslice::lib {
namespace {

class AllocationTest : public MachineTest {
 protected:
  struct Advice {
    CUmemLocationType type = CU_MEM_LOCATION_TYPE_NONE;
    int id = 0;
    bool operator==(const Advice&) const = default;
  };

  // Returns the preferred location that the driver is given for memory on GPU 1.
  static Advice AdviceFor(gpuslice_location preferred, int numa_node, bool r525 = false) {
    static Advice advice;
    advice = {};
    Runtime driver;
    EXPECT_TRUE(driver.Start().ok());
    driver.advise_device = [](CUdeviceptr, size_t, CUmem_advise, CUdevice device) {
      advice = device == CU_DEVICE_CPU ? Advice{CU_MEM_LOCATION_TYPE_HOST}
                                       : Advice{CU_MEM_LOCATION_TYPE_DEVICE, device};
      return CUDA_SUCCESS;
    };
    driver.advise_location = [](CUdeviceptr, size_t, CUmem_advise, CUmemLocation location) {
      advice = {location.type, location.id};
      return CUDA_SUCCESS;
    };
    if (r525) driver.advise_location = nullptr;
    std::unique_ptr<Buffer> buffer;
    EXPECT_EQ(AllocManaged(driver, 1, 4096, preferred, numa_node, buffer).ok(),
              !r525 || preferred != GPUSLICE_LOCATION_HOST_NUMA);
    return advice;
  }
};

TEST_F(AllocationTest, DeviceMemoryGoesOnTheNamedGpu) {
  PublicBuffer buffer = PublicBuffer::AllocDevice(1, 4_MiB);
  EXPECT_EQ(Used(0), 0);
  EXPECT_EQ(Used(1), 4_MiB);
  EXPECT_TRUE(Write(buffer.data(), 0, 1, 1));
  EXPECT_FAILS(buffer.AddPeers({0}), GPUSLICE_NOT_SUPPORTED, "peers");
  EXPECT_FAILS(PublicBuffer::AllocDevice(1, 4_GiB), GPUSLICE_OUT_OF_MEMORY, "device memory");
  EXPECT_GT(CallsDuring("cuCtxSynchronize", [&] { buffer.Close(); }), 0);
}

TEST_F(AllocationTest, KeepsAPrimaryContextOnlyWhileItIsNeeded) {
  PublicBuffer buffer = PublicBuffer::AllocDevice(2, 2_MiB);
  EXPECT_EQ(Used(2), 520_MiB);
  buffer.Close();
  EXPECT_EQ(Used(2), 0);
}

TEST_F(AllocationTest, UsesTheCallersOwnContext) {
  CUcontext own = nullptr;
  ASSERT_EQ(DRIVER_CALL(cuCtxCreate_v2)(&own, 0, 2), CUDA_SUCCESS);
  PublicBuffer buffer = PublicBuffer::AllocDevice(2, 2_MiB);
  EXPECT_EQ(Used(2), 520_MiB);
  buffer.Close();
  EXPECT_EQ(DRIVER_CALL(cuCtxDestroy_v2)(own), CUDA_SUCCESS);
}

TEST_F(AllocationTest, PinnedMemoryServesCpuAndGpus) {
  const PublicBuffer buffer = PublicBuffer::AllocPinned(0, 4096);
  *buffer.data<uint64_t>() = 5;
  EXPECT_EQ(Read(buffer.data(), 0, 1), 5);
  EXPECT_EQ(buffer.info().location, GPUSLICE_LOCATION_HOST);
  EXPECT_EQ(Used(), 0);
}

TEST_F(AllocationTest, ManagedMemoryTakesEveryPreference) {
  for (const auto preferred : {GPUSLICE_LOCATION_NONE, GPUSLICE_LOCATION_DEVICE,
                               GPUSLICE_LOCATION_HOST, GPUSLICE_LOCATION_HOST_NUMA}) {
    const PublicBuffer buffer = PublicBuffer::AllocManaged(0, 4096, preferred);
    *buffer.data<uint64_t>() = 6;
    EXPECT_EQ(Read(buffer.data(), 0), 6);
    EXPECT_EQ(buffer.info().location, preferred);
  }
  for (const bool r525 : {false, true}) {
    EXPECT_EQ(AdviceFor(GPUSLICE_LOCATION_NONE, 0, r525), Advice{});
    EXPECT_EQ(AdviceFor(GPUSLICE_LOCATION_DEVICE, 0, r525),
              (Advice{CU_MEM_LOCATION_TYPE_DEVICE, 1}));
    EXPECT_EQ(AdviceFor(GPUSLICE_LOCATION_HOST, 0, r525), Advice{CU_MEM_LOCATION_TYPE_HOST});
  }
  EXPECT_EQ(AdviceFor(GPUSLICE_LOCATION_HOST_NUMA, 1, true), Advice{});
  EXPECT_EQ(AdviceFor(GPUSLICE_LOCATION_HOST_NUMA, 1), (Advice{CU_MEM_LOCATION_TYPE_HOST_NUMA, 1}));
}

TEST_F(AllocationTest, ManagedPreferenceIsValidated) {
  constexpr auto kInvalid = GPUSLICE_INVALID_ARGUMENT;
  EXPECT_FAILS(PublicBuffer::AllocManaged(0, 1, 7), kInvalid, "not a location");
  EXPECT_FAILS(PublicBuffer::AllocManaged(0, 1, GPUSLICE_LOCATION_DEVICE, 1), kInvalid, "NUMA");
  EXPECT_FAILS(PublicBuffer::AllocManaged(0, 1, GPUSLICE_LOCATION_HOST_NUMA, -1), kInvalid, "-1");
  sim_.Fail({.function = "cuMemAdvise", .result = CUDA_ERROR_INVALID_VALUE});
  EXPECT_FAILS(PublicBuffer::AllocManaged(0, 1, GPUSLICE_LOCATION_HOST_NUMA, 9), kInvalid,
               "NUMA node 9");
}

TEST_F(AllocationTest, WarnsOnceWithoutConcurrentManagedAccess) {
  Runtime driver;
  ASSERT_TRUE(driver.Start().ok());
  driver.cuDeviceGetAttribute = [](int* value, CUdevice_attribute attribute, CUdevice) {
    *value = attribute != CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    return CUDA_SUCCESS;
  };
  std::unique_ptr<Buffer> buffer;
  const auto allocate = [&] {
    testing::internal::CaptureStderr();
    EXPECT_TRUE(AllocManaged(driver, 0, 4096, GPUSLICE_LOCATION_DEVICE, 0, buffer).ok());
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(allocate(), testing::HasSubstr("GPU 0 lacks concurrent managed access"));
  EXPECT_EQ(allocate(), "");
  EXPECT_EQ(buffer->Info().location, GPUSLICE_LOCATION_NONE);
}

using PoolTest = MachineTest;

TEST_F(PoolTest, RefusesPastItsMaximumAndGoesOn) {
  PublicPool pool(1, {.max_size = 64_MiB});
  PublicPool::Allocation first = pool.Alloc(48_MiB);
  EXPECT_FAILS(pool.Alloc(48_MiB), GPUSLICE_OUT_OF_MEMORY, "pool on GPU 1");
  first.reset();
  EXPECT_TRUE(Write(pool.Alloc(48_MiB).get(), 0, 1, 1));
}

TEST_F(PoolTest, KeepsUpToItsThresholdUntilTrimmed) {
  PublicPool pool(0, {.release_threshold = 64_MiB});
  CUstream stream = nullptr;
  ASSERT_EQ(DRIVER_CALL(cuStreamCreate)(&stream, 0), CUDA_SUCCESS);
  pool.Alloc(128_MiB, stream).reset();
  EXPECT_EQ(DRIVER_CALL(cuStreamSynchronize)(stream), CUDA_SUCCESS);
  EXPECT_EQ(Used(), 64_MiB);
  pool.Trim(32_MiB);
  EXPECT_EQ(Used(), 32_MiB);
  EXPECT_EQ(DRIVER_CALL(cuStreamDestroy_v2)(stream), CUDA_SUCCESS);
}

}  // namespace
}  // namespace gpuslice::lib
