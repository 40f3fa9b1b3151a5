#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>

namespace gpuslice::shim {

// Lets threads share a wait for one context's work, which the driver does for one at a time. A wait
// covers all work from before it began, so it serves every thread that had asked by then.
class alignas(64) SharedWait {
 public:
  // Returns once a `wait` that began after this call has succeeded, or with the result of its own.
  // If one throws, all later threads wait alone.
  template <typename Wait>
  CUresult Join(Wait wait) {
    const uint64_t asked = phase_;
    for (int spins = 0; spins < kSpins; ++spins) {
      uint64_t phase = phase_;
      if (succeeded_ > asked) return CUDA_SUCCESS;
      if (phase % 2 == 0 && phase_.compare_exchange_weak(phase, phase + 1)) {
        const CUresult result = wait();
        if (result == CUDA_SUCCESS) succeeded_.store(phase + 1, std::memory_order_release);
        phase_.store(phase + 2, std::memory_order_release);
        return result;
      }
      Pause();
    }
    return wait();  // The GPU is busy, and how to wait for that is the program's choice.
  }

 private:
  static constexpr int kSpins = 200;  // Several idle waits' worth.

  static void Pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }

  std::atomic<uint64_t> phase_ = 0;      // Odd during a shared wait.
  std::atomic<uint64_t> succeeded_ = 0;  // The phase of the latest that succeeded.
};

}  // namespace gpuslice::shim
