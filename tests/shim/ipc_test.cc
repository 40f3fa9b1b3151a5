// Legacy IPC between the processes of a slice.

#include "tests/shim/fixture.h"

namespace gpuslice::shim_test {
namespace {

using Ipc = InSlice;

constexpr unsigned kLazyPeers = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
constexpr Bytes kSizes[] = {4096, 4096, 3_MiB + 4, 700_MiB};

CUipcMemHandle HandleOf(CUdeviceptr address) {
  CUipcMemHandle handle{};
  EXPECT_OK(Shim().cuIpcGetMemHandle(&handle, address));
  return handle;
}

CUdeviceptr Open(const CUipcMemHandle& handle) {
  CUdeviceptr address = 0;
  EXPECT_OK(Shim().cuIpcOpenMemHandle(&address, handle, kLazyPeers));
  return address;
}

// Shares 1 GiB, marked with 6, and keeps it until it is signalled.
void ExportAndWait(Driver& p, Channel& test) {
  StartContext(p);
  const CUdeviceptr address = Allocate(1_GiB);
  Mark(address, 1_GiB, 6);
  test.Send(HandleOf(address));
  test.Wait();
}

TEST_F(Ipc, AnInteriorPointerSharesItsWholeAllocation) {
  std::vector<CUdeviceptr> blocks;
  {
    Peer importer(d, [](Driver& p, Channel& test) {
      StartContext(p);
      std::vector<CUdeviceptr> views;
      for (const Bytes size : kSizes) {
        const auto handle = test.Receive<CUipcMemHandle>();
        const Bytes before = Used();
        const CUdeviceptr view = views.emplace_back(Open(handle));
        EXPECT_LE(Used(), before + Tolerance());
        EXPECT_TRUE(HasMark(view, size, views.size()));
        Mark(view, size, 100 + views.size());
        CUdeviceptr base = 0;
        EXPECT_OK(p.cuMemGetAddressRange(&base, nullptr, view + size - 1));
        EXPECT_EQ(base, view);
        test.Signal();
      }
      for (CUdeviceptr view : views) EXPECT_OK(p.cuIpcCloseMemHandle(view));
    });
    for (const Bytes size : kSizes) {
      const CUdeviceptr block = blocks.emplace_back(Allocate(size));
      Mark(block, size, blocks.size());
      importer.Send(HandleOf(block + size / 2));
      importer.Wait();
      EXPECT_TRUE(HasMark(block, size, 100 + blocks.size()));
    }
  }
  for (CUdeviceptr block : blocks) EXPECT_OK(d.cuMemFree(block));
}

TEST_F(Ipc, OpensAreCountedAndEndWithTheirContext) {
  Peer exporter(d, ExportAndWait);
  const auto handle = exporter.Receive<CUipcMemHandle>();
  const CUdeviceptr view = Open(handle);
  EXPECT_EQ(Open(handle), view);
  EXPECT_OK(d.cuIpcCloseMemHandle(view));
  EXPECT_TRUE(HasMark(view, 1_GiB, 6));
  EXPECT_OK(d.cuIpcCloseMemHandle(view));
  uint64_t type = 0;
  EXPECT_NE(d.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, view), CUDA_SUCCESS);

  CUcontext other = nullptr;
  ASSERT_OK(d.cuCtxCreate(&other, nullptr, 0, 0));
  EXPECT_TRUE(HasMark(Open(handle), 1_GiB, 6));
  EXPECT_OK(d.cuCtxDestroy(other));
  exporter.Signal();
}

TEST_F(Ipc, AViewOutlivesItsExporterAndStaysCharged) {
  SKIP_UNLESS(UsesArena(), "the driver leaves this undefined for its own pointers");
  Peer exporter(d, ExportAndWait);
  const auto handle = exporter.Receive<CUipcMemHandle>();
  const CUdeviceptr view = Open(handle);
  exporter.Kill();
  EXPECT_TRUE(Charged(1_GiB));
  EXPECT_TRUE(FreeMemoryIsReal());
  EXPECT_TRUE(HasMark(view, 1_GiB, 6));
  EXPECT_OK(d.cuIpcCloseMemHandle(view));
  CUdeviceptr again = 0;
  EXPECT_NE(d.cuIpcOpenMemHandle(&again, handle, kLazyPeers), CUDA_SUCCESS);
}

TEST_F(Ipc, AHandleEndsWithItsAllocation) {
  const CUdeviceptr first = Allocate(8_MiB);
  const CUipcMemHandle stale = HandleOf(first);
  EXPECT_OK(d.cuMemFree(first));
  const CUdeviceptr second = Allocate(8_MiB);
  Peer(d, [](Driver& p, Channel& test) {
    StartContext(p);
    CUdeviceptr view = 0;
    EXPECT_NE(p.cuIpcOpenMemHandle(&view, test.Receive<CUipcMemHandle>(), kLazyPeers),
              CUDA_SUCCESS);
  }).Send(stale);
  EXPECT_OK(d.cuMemFree(second));
}

TEST_F(Ipc, AProcessCanNeitherOpenNorCloseItsOwnMemory) {
  const CUdeviceptr address = Allocate(8_MiB);
  CUdeviceptr view = 0;
  EXPECT_EQ(d.cuIpcOpenMemHandle(&view, HandleOf(address), kLazyPeers), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_NE(d.cuIpcOpenMemHandle(&view, CUipcMemHandle{}, kLazyPeers), CUDA_SUCCESS);
  if (UsesArena()) {
    EXPECT_EQ(d.cuIpcCloseMemHandle(address), CUDA_ERROR_INVALID_VALUE);
  }
  EXPECT_OK(d.cuMemFree(address));
}

}  // namespace
}  // namespace gpuslice::shim_test
