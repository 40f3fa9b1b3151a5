#pragma once

#include <utility>

#include "client/lib/runtime.h"
#include "gpu/vmm.h"

namespace gpuslice::lib {

// Reserved addresses, with allocations mapped end to end from their start. Any number of these go
// in one driver call, which is what lets a move happen entirely or not at all.
class Region {
 public:
  explicit Region(const Runtime& runtime) : runtime_(runtime) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { Truncate(0); }

  // Call once, first.
  Status Reserve(Bytes size, Bytes alignment = 0, CUdeviceptr hint = 0) {
    return runtime_.Check(reservation_.Reserve(runtime_, size, alignment, hint), "reserve ", size,
                          " bytes of addresses");
  }

  Status Append(CUmemGenericAllocationHandle memory, Bytes size) {
    GPUSLICE_TRY(runtime_.Check(runtime_.cuMemMap(address() + mapped_, size, 0, memory, 0), "map ",
                                size, " bytes"));
    mapped_ += size;
    return {};
  }

  // Unmaps everything past `size`, at which an allocation must end.
  CUresult Truncate(Bytes size) {
    if (size == mapped_) return CUDA_SUCCESS;
    const CUresult result = Unmap(runtime_, address() + size, mapped_ - size);
    if (result == CUDA_SUCCESS) mapped_ = size;
    return result;
  }

  void Swap(Region& other) noexcept {
    std::swap(reservation_, other.reservation_);
    std::swap(mapped_, other.mapped_);
  }

  CUdeviceptr address() const { return reservation_.address(); }
  Bytes mapped() const { return mapped_; }
  Bytes reserved() const { return reservation_.size(); }

 private:
  const Runtime& runtime_;
  Reservation reservation_;
  Bytes mapped_ = 0;
};

}  // namespace gpuslice::lib
