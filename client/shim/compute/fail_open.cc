#include "client/shim/compute/fail_open.h"

#include <thread>
#include <utility>

#include "client/shim/support/thread.h"

namespace gpuslice::shim {

bool OpenIfAbandoned(wire::ComputePage& page) {
  return StartThread("gpuslice-gate", [&page] {
    constexpr std::chrono::milliseconds kRest(2 * wire::kBeatMilliseconds);
    constexpr int kSilentRounds = 2;
    uint32_t beat = page.beat;
    for (int silent = 0;; std::this_thread::sleep_for(kRest)) {
      const uint32_t latest = page.beat;
      silent = std::exchange(beat, latest) == latest && page.closed != 0 ? silent + 1 : 0;
      if (silent < kSilentRounds) continue;
      page.stride = 0;
      page.closed = 0;
    }
  });
}

}  // namespace gpuslice::shim
