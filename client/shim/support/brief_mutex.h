#pragma once

#include <mutex>

#include "base/mutex.h"

namespace gpuslice::shim {

// A mutex that is held for less time than it takes to sleep, so a waiter spins a little first. It
// tries seldom, which lets a busy thread take several turns while the guarded data is in its cache.
class GPUSLICE_LOCKABLE BriefMutex {
 public:
  void lock() GPUSLICE_ACQUIRES() {
    for (int tries = 0; tries < kTries; ++tries) {
      if (mutex_.try_lock()) return;
      for (int pauses = 0; pauses < kPausesPerTry; ++pauses) Pause();
    }
    mutex_.lock();
  }

  void unlock() GPUSLICE_RELEASES() { mutex_.unlock(); }

 private:
  static constexpr int kTries = 24;
  static constexpr int kPausesPerTry = 128;  // A few microseconds.

  static void Pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }

  std::mutex mutex_;
};

}  // namespace gpuslice::shim
