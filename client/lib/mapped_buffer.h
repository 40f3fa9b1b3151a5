#pragma once

#include "client/lib/buffer.h"

namespace gpuslice::lib {

// A buffer of mapped VMM allocations, which is what can have peers.
class MappedBuffer : public Buffer {
 public:
  Status Wait() const override { return access_.Wait(); }
  Status UpdatePeers(const PeerUpdate& update) override;
  Status GetAccess(CUdevice device, gpuslice_access& access) const override;

 protected:
  MappedBuffer(const Runtime& runtime, AccessSet access)
      : runtime_(runtime), access_(std::move(access)) {}

  // Returns the description of a buffer that can neither grow nor be exported.
  gpuslice_buffer_info Describe(CUdeviceptr address, size_t size, size_t mapped_size) const;

  const Runtime& runtime_;
  AccessSet access_;
};

}  // namespace gpuslice::lib
