#pragma once

#include <optional>
#include <span>

#include "client/lib/runtime.h"

namespace gpuslice::lib {

// A context on one GPU: the caller's own, or a reference to the primary one.
class Context {
 public:
  explicit Context(const Runtime& runtime) : runtime_(runtime) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // Takes the current context if it is on `device`, and else the primary one. Call once.
  Status Acquire(CUdevice device);

  // Returns the result of `call`, made with this context current.
  template <typename Call>
  CUresult Run(Call call) const {
    CUcontext current = nullptr;
    if (const CUresult result = runtime_.cuCtxGetCurrent(&current)) return result;
    if (current == context_) return call();
    if (const CUresult result = runtime_.cuCtxPushCurrent_v2(context_)) return result;
    const CUresult result = call();
    runtime_.cuCtxPopCurrent_v2(&current);
    return result;
  }

  // Waits for this context's work.
  Status Wait() const;

  // Waits for the current context and for the active primary contexts of `devices`. It tries all
  // of them, and returns the first failure.
  static Status WaitForAll(const Runtime& runtime, std::span<const CUdevice> devices);

 private:
  Status RetainPrimary(CUdevice device);
  static Status WaitForPrimary(const Runtime& runtime, CUdevice device, CUcontext done);

  const Runtime& runtime_;
  CUcontext context_ = nullptr;
  std::optional<CUdevice> retained_;
};

}  // namespace gpuslice::lib
