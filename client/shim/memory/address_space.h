#pragma once

#include <map>

#include "base/mutex.h"
#include "client/shim/support/range_set.h"
#include "gpu/vmm.h"

namespace gpuslice::shim {

// The device addresses of one heap, which it reserves in large regions. Only Contains is
// thread-safe.
class AddressSpace {
 public:
  explicit AddressSpace(const Driver& driver) : driver_(driver) {}

  // Returns how many addresses a block of `size` should have, so that a later one can be larger.
  static Bytes ExtentFor(Bytes size);

  // Finds a gap of at least `size`: the smallest, or else the `largest`. It takes nothing.
  CUresult FindGap(Bytes size, bool largest, CUdeviceptr& address);
  Bytes GapAt(CUdeviceptr address) const {
    return gaps_.StartingAt(address).value_or(Range{}).size;
  }
  void Take(Range range) { gaps_.Remove(range); }
  void Give(Range range);
  // Call it once all that was given back is unmapped.
  void DropEmptyRegions();

  // Never waits for the driver.
  bool Contains(CUdeviceptr address);

 private:
  const Driver& driver_;
  RangeSet gaps_;
  Mutex mutex_;
  std::map<CUdeviceptr, Reservation> regions_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
