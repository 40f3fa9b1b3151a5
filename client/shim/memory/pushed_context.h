#pragma once

#include "gpu/driver.h"

namespace gpuslice::shim {

// While it lives, `context` is this thread's current one. It is false if the driver refused.
class PushedContext {
 public:
  PushedContext(const Driver& driver, CUcontext context)
      : driver_(driver), pushed_(driver.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS) {}
  PushedContext(const PushedContext&) = delete;
  ~PushedContext() {
    CUcontext popped = nullptr;
    if (pushed_) driver_.cuCtxPopCurrent_v2(&popped);
  }

  explicit operator bool() const { return pushed_; }

 private:
  const Driver& driver_;
  const bool pushed_;
};

}  // namespace gpuslice::shim
