#include "client/shim/shared_wait.h"

#include <gtest/gtest.h>

#include <future>
#include <thread>
#include <vector>

namespace gpuslice::shim {
namespace {

TEST(SharedWait, AWaitThatIsUnderWayDoesNotServeALaterThread) {
  SharedWait shared;
  shared.Join([&] {
    auto later = std::async(std::launch::async,
                            [&] { return shared.Join([] { return CUDA_ERROR_UNKNOWN; }); });
    EXPECT_EQ(later.get(), CUDA_ERROR_UNKNOWN);
    return CUDA_SUCCESS;
  });
}

TEST(SharedWait, NoThreadReturnsBeforeItsOwnWorkHasBeenWaitedFor) {
  SharedWait shared;
  std::atomic<int> launched = 0;
  std::atomic<int> finished = 0;
  std::atomic<int> waits = 0;
  auto wait = [&] {
    const int covered = launched;
    if (++waits % 3 == 0) return CUDA_ERROR_UNKNOWN;
    for (int seen = finished; seen < covered && !finished.compare_exchange_weak(seen, covered);) {
    }
    return CUDA_SUCCESS;
  };
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 200'000; ++i) {
        const int mine = ++launched;
        ASSERT_TRUE(shared.Join(wait) != CUDA_SUCCESS || finished >= mine);
      }
    });
  }
}

}  // namespace
}  // namespace gpuslice::shim
