// What a program frees stays in its process and counts as free, and the program can't tell.

#include <array>
#include <random>

#include "sim/install.h"
#include "tests/shim/ways.h"

namespace gpuslice::shim_test {
namespace {

class Cache : public InSlice {
 protected:
  // Starts with nothing cached. Where calls are counted, it also starts with whole chunks: the
  // agent merges the last test's small ones only by and by, but makes all anew after a loan.
  void SetUp() override {
    InSlice::SetUp();
    if (Simulated()) {
      const Holding all = Ways()[2].take(RoundDown(Free(), kPage));
      ASSERT_EQ(all.result, CUDA_SUCCESS);
      all.release();
    }
    CUdeviceptr address = 0;
    EXPECT_EQ(d.cuMemAlloc(&address, 1024_GiB), CUDA_ERROR_OUT_OF_MEMORY);
  }

  // What the driver has allocated for this process.
  static Bytes Lent() {
    void* nvml = dlopen("libgpuslice-real-nvml.so", RTLD_NOW);
    Driver real = Shim();
    real.nvmlInit = reinterpret_cast<decltype(real.nvmlInit)>(dlsym(nvml, "nvmlInit_v2"));
    real.nvmlDeviceGetHandleByUUID = reinterpret_cast<decltype(real.nvmlDeviceGetHandleByUUID)>(
        dlsym(nvml, "nvmlDeviceGetHandleByUUID"));
    real.nvmlDeviceGetComputeRunningProcesses =
        reinterpret_cast<decltype(real.nvmlDeviceGetComputeRunningProcesses)>(
            dlsym(nvml, "nvmlDeviceGetComputeRunningProcesses_v3"));
    EXPECT_OK(real.nvmlInit());
    return ProcessMemory(real).value_or(0);
  }

  // How often `work` makes anybody call the simulated driver's `function`.
  static uint64_t CallsOf(const char* function, const std::function<void()>& work) {
    const sim::Control control(DriverDir());
    const uint64_t before = control.Calls(function);
    work();
    return control.Calls(function) - before;
  }

  Bytes PoolFigure(CUmemoryPool pool, CUmemPool_attribute attribute) {
    cuuint64_t value = 0;
    EXPECT_OK(d.cuMemPoolGetAttribute(pool, attribute, &value));
    return static_cast<Bytes>(value);
  }
};

TEST_F(Cache, FreedMemoryStaysInTheProcessAndCountsAsFree) {
  for (const int index : {2, 3}) {
    const Way& way = Ways()[index];
    SCOPED_TRACE(way.name);
    const Bytes before = Lent();
    way.take(512_MiB).release();
    EXPECT_NEAR(Lent(), before + 512_MiB, Tolerance());
    EXPECT_NEAR(Used(), baseline, Tolerance());
    way.take(512_MiB).release();
    EXPECT_NEAR(Lent(), before + 512_MiB, Tolerance());
  }
}

TEST_F(Cache, ARecallTakesOnlyWhatIsNeeded) {
  const Bytes before = Lent();
  std::vector<Handle> handles(32);
  for (Handle& handle : handles) handle = Create(d, 64_MiB);
  for (const Handle handle : handles) EXPECT_OK(d.cuMemRelease(handle));
  const Bytes free = RoundDown(Free(), kPage);
  const Holding other = Ways()[0].take(free - 1_GiB);
  ASSERT_OK(other.result);
  EXPECT_GT(Lent() - before - (UsesArena() ? 0 : free - 1_GiB), 512_MiB);
  other.release();
}

TEST_F(Cache, AHandleIsReusedOnlyWithTheSameProperties) {
  EXPECT_OK(d.cuMemRelease(Create(d, kPage, OnDevice(0, CU_MEM_HANDLE_TYPE_NONE))));
  const Handle shareable = Create(d, kPage);
  EXPECT_TRUE(Export(d, shareable).valid());
  EXPECT_OK(d.cuMemRelease(shareable));
}

TEST_F(Cache, AReleasedHandleIsOfNoUse) {
  const Handle handle = Create(d, kPage);
  EXPECT_OK(d.cuMemRelease(handle));
  CUdeviceptr base = 0;
  ASSERT_OK(d.cuMemAddressReserve(&base, kPage, 0, 0, 0));
  int fd = -1;
  EXPECT_EQ(d.cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(d.cuMemMap(base, kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(d.cuMemExportToShareableHandle(&fd, handle, kPosix, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(d.cuMemAddressFree(base, kPage));
}

TEST_F(Cache, AHandleThatIsStillMappedOrWasExportedIsNotReused) {
  const Mapping mapped(d, {Create(d, kPage)}, kPage);
  Mark(mapped.base(), kPage, 1);
  const Handle exported = Create(d, kPage);
  const UniqueFd fd = Export(d, exported);
  Mark(Mapping(d, {exported}, kPage).base(), kPage, 2);

  const Mapping next(d, {Create(d, kPage), Create(d, kPage)}, kPage);
  Mark(next.base(), kPage, 3);
  Mark(next.base() + kPage, kPage, 3);
  EXPECT_TRUE(HasMark(mapped.base(), kPage, 1));
  EXPECT_TRUE(HasMark(Mapping(d, {Import(d, fd.get())}, kPage).base(), kPage, 2));
}

TEST_F(Cache, AHandleThatWasBoundToAMulticastObjectIsNotKept) {
  SKIP_UNLESS(Simulated(), "multicast needs several real GPUs");
  const auto bind_memory =
      reinterpret_cast<decltype(&cuMulticastBindMem)>(dlsym(d.cuda, "cuMulticastBindMem"));
  const auto bind_range =
      reinterpret_cast<decltype(&cuMulticastBindAddr)>(dlsym(d.cuda, "cuMulticastBindAddr"));
  const Bytes before = Lent();
  const Handle handle = Create(d, 512_MiB);
  bind_memory(1, 0, handle, 0, 512_MiB, 0);
  EXPECT_OK(d.cuMemRelease(handle));
  bind_range(1, 0, Mapping(d, {Create(d, 512_MiB)}, 512_MiB).base() + kPage, kPage, 0);
  EXPECT_EQ(Lent(), before);
}

TEST_F(Cache, APoolShowsWhatItsThresholdAndTrimsWouldHaveLeft) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = OnDevice().location};
  CUmemoryPool pool = nullptr;
  ASSERT_OK(d.cuMemPoolCreate(&pool, &properties));
  auto reserved = [&] { return PoolFigure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT); };
  auto use = [&](Bytes size) {
    CUdeviceptr address = 0;
    EXPECT_OK(d.cuMemAllocFromPoolAsync(&address, size, pool, nullptr));
    EXPECT_GE(reserved(), size);
    EXPECT_OK(d.cuMemFreeAsync(address, nullptr));
    EXPECT_OK(d.cuStreamSynchronize(nullptr));
  };
  EXPECT_EQ(PoolFigure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
  use(1_GiB);
  EXPECT_EQ(reserved(), 0);

  cuuint64_t threshold = 256_MiB;
  EXPECT_OK(d.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  EXPECT_EQ(PoolFigure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 256_MiB);
  use(128_MiB);
  EXPECT_EQ(reserved(), 128_MiB);
  use(512_MiB);
  EXPECT_EQ(reserved(), 256_MiB);
  EXPECT_TRUE(Charged(256_MiB));
  EXPECT_OK(d.cuMemPoolTrimTo(pool, 64_MiB));
  EXPECT_EQ(reserved(), 64_MiB);
  EXPECT_TRUE(Charged(64_MiB));
  EXPECT_OK(d.cuMemPoolDestroy(pool));
}

TEST_F(Cache, AReusedPointerHasItsOwnSizeAndId) {
  auto describe = [&](Bytes size) {
    const CUdeviceptr address = Allocate(size);
    size_t found = 0;
    unsigned long long id = 0;
    EXPECT_OK(d.cuMemGetAddressRange(nullptr, &found, address + size - 1));
    EXPECT_EQ(found, size);
    EXPECT_OK(d.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
    EXPECT_OK(d.cuMemFree(address));
    EXPECT_EQ(d.cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
    return std::pair(address, id);
  };
  const auto [first, first_id] = describe(3_MiB);
  const auto [second, second_id] = describe(3_MiB + 1000);
  EXPECT_EQ(first, second);
  EXPECT_NE(first_id, second_id);
}

TEST_F(Cache, ManyFirstAllocationsTakeFewRequests) {
  SKIP_UNLESS(Simulated(), "only the simulator counts calls");
  for (const int index : {0, 2}) {
    std::vector<Holding> held;
    const auto began = std::chrono::steady_clock::now();
    const uint64_t readings = CallsOf("nvmlDeviceGetMemoryInfo", [&] {
      while (held.size() < 200) held.push_back(Ways()[index].take(6_MiB));
    });
    // The agent reads the GPU's free memory once for each cut, and its watchdog as time passes.
    const auto watchdogs =
        (std::chrono::steady_clock::now() - began) / std::chrono::milliseconds(20);
    EXPECT_LT(readings, 100 + watchdogs) << Ways()[index].name;
    for (const Holding& holding : held) holding.release();
  }
}

TEST_F(Cache, AGrowingBufferIsBuiltFromTheLastOnes) {
  SKIP_UNLESS(Simulated() && UsesArena(),
              "only the arena does that, and only the simulator counts calls");
  auto grow = [&] {
    CUdeviceptr buffer = Allocate(kPage);
    for (Bytes size = 2 * kPage; size <= 800_MiB; size += kPage) {
      Mark(buffer, size - kPage, 1);
      const CUdeviceptr larger = Allocate(size);
      Mark(larger, size, 2);
      EXPECT_TRUE(HasMark(buffer, size - kPage, 1));
      EXPECT_OK(d.cuMemFree(std::exchange(buffer, larger)));
    }
    EXPECT_OK(d.cuMemFree(buffer));
  };
  grow();
  EXPECT_LT(CallsOf("cuMemImportFromShareableHandle", grow), 150)
      << "for 400 sizes, which have about 1,500 chunks in all";
}

TEST_F(Cache, SizesThatAlternateEndUpCached) {
  SKIP_UNLESS(Simulated(), "only the simulator counts calls");
  auto cycle = [&] {
    for (const Bytes size : {6_MiB, 8_MiB, 200_MiB, 230_MiB})
      EXPECT_OK(d.cuMemFree(Allocate(size)));
  };
  const char* function = UsesArena() ? "cuMemMap" : "cuMemAlloc";
  // How soon depends on the sizes of the chunks that the agent has ready.
  for (int round = 0; round < 8 && CallsOf(function, cycle) > 0;) ++round;
  EXPECT_EQ(CallsOf(function, cycle), 0);
}

// Keeps the slice nearly full of caches of every kind, with live blocks between the freed ones.
TEST_F(Cache, NoMixOfThemRefusesWhatFits) {
  const Bytes room = RoundDown(Free(), kPage) - (Simulated() ? 0 : 2 * Tolerance());
  const std::array kinds = {&Ways()[0], &Ways()[0], &Ways()[2], &Ways()[3]};
  struct Held {
    Holding holding;
    Bytes size;
    uint32_t mark;
  };
  for (uint32_t seed = 0; seed < (Simulated() ? 6 : 2) && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    std::vector<Held> held;
    Bytes live = 0;
    auto release_one = [&] {
      std::swap(held[random() % held.size()], held.back());
      EXPECT_TRUE(HasMark(held.back().holding.address, held.back().size, held.back().mark));
      held.back().holding.release();
      live -= held.back().size;
      held.pop_back();
    };
    for (int step = 0; step < 60 && !HasFailure(); ++step) {
      const Way& way = *kinds[random() % kinds.size()];
      const Bytes unit = std::max(way.unit, kPage);
      const bool rest = random() % 4 == 0;
      const Bytes most = Bytes{8_MiB} << random() % 8;
      const Bytes size = rest ? RoundDown(room - live, unit) : RoundUp(1 + random() % most, unit);
      for (int count = rest ? 1 : 1 + random() % 20; count > 0 && size > 0 && live + size <= room;
           --count) {
        Held taken{way.take(size), size, static_cast<uint32_t>(random())};
        ASSERT_OK(taken.holding.result) << way.name << " of " << size / 1_MiB << " MiB, with "
                                        << (room - live) / 1_MiB << " free";
        Mark(taken.holding.address, size, taken.mark);
        live += size;
        held.push_back(std::move(taken));
      }
      for (size_t count = random() % (held.size() + 1); count > 0; --count) release_one();
    }
    while (!held.empty()) release_one();
  }
}

}  // namespace
}  // namespace gpuslice::shim_test
