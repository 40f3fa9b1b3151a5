#pragma once

namespace gpuslice::shim {

// Tells the processor that this thread is spinning.
inline void SpinPause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

}  // namespace gpuslice::shim
