// What the shim relies on to learn that a stream's work has ended.

#include <atomic>

#include "tests/conformance/fixture.h"

namespace gpuslice::conformance {
namespace {

using Events = Conformance;

TEST_F(Events, OnlyWhatFollowsAWaitIsNotReady) {
  void* host = nullptr;
  CUdeviceptr address = 0;
  ASSERT_OK(d.cuMemHostAlloc(&host, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
  ASSERT_OK(d.cuMemHostGetDevicePointer(&address, host, 0));
  auto& closed = *new (host) std::atomic<uint32_t>(1);
  CUstreamBatchMemOpParams wait{.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                              .address = address,
                                              .value = 0,
                                              .flags = CU_STREAM_WAIT_VALUE_EQ}};
  CUevent before = nullptr;
  CUevent after = nullptr;
  ASSERT_OK(d.cuEventCreate(&before, CU_EVENT_DISABLE_TIMING));
  ASSERT_OK(d.cuEventCreate(&after, CU_EVENT_DISABLE_TIMING));
  EXPECT_OK(d.cuEventRecord(before, stream));
  EXPECT_OK(d.cuStreamBatchMemOp(stream, 1, &wait, 0));
  EXPECT_OK(d.cuEventRecord(after, stream));

  EXPECT_TRUE(SettlesAt(CUDA_SUCCESS, [&] { return d.cuEventQuery(before); }));
  EXPECT_EQ(d.cuEventQuery(after), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(d.cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  closed = 0;
  EXPECT_OK(d.cuStreamSynchronize(stream));
  EXPECT_OK(d.cuEventQuery(after));
  EXPECT_OK(d.cuStreamQuery(stream));
  EXPECT_OK(d.cuMemFreeHost(host));
}

}  // namespace
}  // namespace gpuslice::conformance
