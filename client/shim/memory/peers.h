#pragma once

#include <functional>
#include <vector>

#include "base/mutex.h"
#include "gpu/driver.h"

namespace gpuslice::shim {

// Follows the program's peer access, which doesn't cover mapped chunks. The driver grants it
// between contexts and chunks are opened to whole GPUs, so they stay open while any grant needs
// that. Thread-safe.
class Peers {
 public:
  struct Link {
    CUcontext reader;
    CUcontext owner;
    size_t reader_gpu;
    size_t owner_gpu;
  };
  // Opens the chunks of the link's owner to its reader, or closes them.
  using Apply = std::function<CUresult(const Link& link, bool allowed)>;

  explicit Peers(Apply apply) : apply_(std::move(apply)) {}

  std::vector<CUcontext> ReadersOf(CUcontext owner);
  CUresult Add(const Link& link);
  CUresult RemoveIf(const std::function<bool(const Link&)>& matches);

 private:
  const Apply apply_;
  Mutex mutex_;
  std::vector<Link> links_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
