#pragma once

#include "client/lib/access_set.h"
#include "client/lib/status.h"

namespace gpuslice::lib {

// A buffer of any kind, which refuses what its kind can't do. Not thread-safe.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  virtual gpuslice_buffer_info Info() const = 0;

  // Waits for the work that may use the buffer. The destructor doesn't.
  virtual Status Wait() const = 0;

  virtual Status Grow(size_t /*size*/, bool /*allow_move*/) {
    return Failure(GPUSLICE_NOT_SUPPORTED, "only a growable buffer can grow");
  }
  virtual Status Export(size_t /*index*/, gpuslice_chunk& /*chunk*/) const {
    return Failure(GPUSLICE_NOT_SUPPORTED, "only a growable buffer can be exported");
  }
  virtual Status Commit() {
    return Failure(GPUSLICE_NOT_SUPPORTED, "only a named buffer can be committed");
  }
  virtual Status UpdatePeers(const PeerUpdate& /*update*/) { return NoPeers(); }
  virtual Status GetAccess(CUdevice /*device*/, gpuslice_access& /*access*/) const {
    return NoPeers();
  }

 private:
  static Status NoPeers() {
    return Failure(GPUSLICE_NOT_SUPPORTED, "only growable, imported and named buffers have peers");
  }
};

}  // namespace gpuslice::lib
