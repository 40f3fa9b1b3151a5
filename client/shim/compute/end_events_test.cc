#include "client/shim/compute/end_events.h"

#include <gtest/gtest.h>

#include <deque>

namespace gpuslice::shim {
namespace {

using wire::MarkOf;
using wire::Phase;

// An event is the result of querying it. Recording it in a stream makes it not ready.
class EndEventsTest : public testing::Test {
 protected:
  EndEventsTest() {
    made.clear();
    driver_.cuThreadExchangeStreamCaptureMode = [](CUstreamCaptureMode*) { return CUDA_SUCCESS; };
    driver_.cuCtxPushCurrent_v2 = [](CUcontext) { return CUDA_SUCCESS; };
    driver_.cuCtxPopCurrent_v2 = [](CUcontext*) { return CUDA_SUCCESS; };
    driver_.cuEventCreate = [](CUevent* event, unsigned) {
      *event = reinterpret_cast<CUevent>(&made.emplace_back(CUDA_SUCCESS));
      return CUDA_SUCCESS;
    };
    driver_.cuEventRecord = [](CUevent event, CUstream stream) {
      if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
      *reinterpret_cast<CUresult*>(event) = CUDA_ERROR_NOT_READY;
      return CUDA_SUCCESS;
    };
    driver_.cuEventQuery = [](CUevent event) { return *reinterpret_cast<CUresult*>(event); };
  }

  static uint32_t Work(uint32_t operations) { return MarkOf(operations, Phase::kRunning); }

  static inline std::deque<CUresult> made;
  Driver driver_;
  wire::ComputePage page_{};
  EndEvents events_{driver_, nullptr, page_};
};

TEST_F(EndEventsTest, EachGatesWorkHasItsOwnEvent) {
  page_.streams[0].reached = Work(0);
  events_.Record(CU_STREAM_LEGACY, 0, Work(0));
  events_.Record(CU_STREAM_LEGACY, 0, Work(1));
  made[0] = CUDA_SUCCESS;
  EXPECT_EQ(events_.Query(0, Work(0)), CUDA_SUCCESS);
  EXPECT_EQ(events_.Query(0, Work(1)), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(events_.Query(0, Work(2)), std::nullopt);
  EXPECT_EQ(events_.Query(1, Work(0)), std::nullopt);
}

TEST_F(EndEventsTest, AStreamNeedsOnlyAsManyAsItHasQueuedEvenWhenItsCountWraps) {
  constexpr uint32_t kWrap = 1U << 30;
  for (uint32_t operations = kWrap - 50; operations < kWrap + 50; ++operations) {
    page_.streams[0].reached = Work(operations - 3);
    events_.Record(CU_STREAM_LEGACY, 0, Work(operations));
  }
  EXPECT_EQ(made.size(), 4);
}

TEST_F(EndEventsTest, OneThatCouldNotBeRecordedSaysNothing) {
  events_.Record(nullptr, 0, Work(0));
  EXPECT_EQ(events_.Query(0, Work(0)), std::nullopt);
}

}  // namespace
}  // namespace gpuslice::shim
