#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "gpu/driver.h"

namespace gpuslice::shim {

// Knows whether any stream is being captured. cuCtxSynchronize breaks every capture in its context,
// whatever their mode, and cuMemFree doesn't. Thread-safe.
class Captures {
 public:
  // Call it before a capture begins. It waits for the calls that Unless() has under way.
  void Begin() {
    ++active_;
    while (excluded_ > 0) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

  void End() {
    for (int active = active_; active > 0 && !active_.compare_exchange_weak(active, active - 1);) {
    }
  }

  bool any() const { return active_ > 0; }

  // Runs `call` with no capture active, and returns true; or returns false.
  template <typename Call>
  bool Unless(Call call) {
    ++excluded_;
    const std::unique_ptr<Captures, void (*)(Captures*)> exclusion(
        this, [](Captures* self) { --self->excluded_; });
    const bool clear = active_ == 0;
    if (clear) call();
    return clear;
  }

 private:
  std::atomic<int> active_ = 0;
  std::atomic<int> excluded_ = 0;
};

// While it lives, this thread may make calls that the driver deems unsafe during a capture.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(driver) {
    relaxed_ = driver.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (relaxed_) driver_.cuThreadExchangeStreamCaptureMode(&mode_);
  }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool relaxed_;
};

}  // namespace gpuslice::shim
