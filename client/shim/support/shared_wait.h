#pragma once

#include <atomic>
#include <cstdint>

#include "client/shim/support/pause.h"

namespace gpuslice::shim {

// Lets threads share one wait for all work so far. Such a wait is as good as a thread's own if it
// began after the thread arrived. Thread-safe.
class SharedWait {
 public:
  // Returns true after another thread's wait, or else what this one's `wait` returns.
  template <typename Wait>
  bool Run(Wait wait) {
    uint64_t state = state_.load(std::memory_order_seq_cst);
    const uint64_t enough = (state + 3) & ~uint64_t{1};
    for (int spins = 0; spins < kMostSpins; ++spins, state = state_.load()) {
      if (state >= enough) return true;
      if (state % 2 == 0 && state_.compare_exchange_strong(state, state + 1)) {
        const bool done = wait();
        state_.store(done ? state + 2 : state, std::memory_order_release);
        return done;
      }
      SpinPause();
    }
    return wait();
  }

 private:
  static constexpr int kMostSpins = 400;  // Some microseconds. Longer waits are for real work.

  // Twice the number of waits that have succeeded, and one more while one is under way.
  alignas(64) std::atomic<uint64_t> state_ = 0;
};

}  // namespace gpuslice::shim
