#include "client/shim/memory/address_space.h"

#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <vector>

namespace gpuslice::shim {
namespace {

constexpr Bytes kRegionSize = 256_GiB;

// Under `ulimit -v` reserved addresses count, and the program needs them for other things.
bool AddressesAreLimited() {
  rlimit addresses{};
  return getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur != RLIM_INFINITY;
}

}  // namespace

Bytes AddressSpace::ExtentFor(Bytes size) {
  if (AddressesAreLimited()) return size;
  return std::min(static_cast<Bytes>(std::bit_ceil(static_cast<uint64_t>(size))), size + 4_GiB);
}

CUresult AddressSpace::FindGap(Bytes size, bool largest, CUdeviceptr& address) {
  std::optional<Range> gap = largest ? gaps_.Largest() : gaps_.BestFit(size);
  if (!gap || gap->size < size) {
    Reservation region;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    if (size < kRegionSize && !AddressesAreLimited())
      result = region.Reserve(driver_, kRegionSize, kPage);
    if (result != CUDA_SUCCESS) result = region.Reserve(driver_, size + kPage, kPage);
    if (result != CUDA_SUCCESS) return result;
    // The last page stays out, so that no block spans two regions that happen to touch.
    gap = gaps_.Add({region.address(), region.size() - kPage});
    const Lock lock(mutex_);
    regions_.emplace(gap->start, std::move(region));
  }
  address = gap->start;
  return CUDA_SUCCESS;
}

void AddressSpace::Give(Range range) {
  if (range.size > 0) gaps_.Add(range);
}

void AddressSpace::DropEmptyRegions() {
  std::vector<Reservation> empty;
  const Lock lock(mutex_);
  for (auto at = regions_.begin(); at != regions_.end();) {
    const Range usable{at->first, at->second.size() - kPage};
    if (at->second.size() == kRegionSize || gaps_.StartingAt(usable.start) != usable) {
      ++at;
      continue;
    }
    gaps_.Remove(usable);
    empty.push_back(std::move(at->second));
    at = regions_.erase(at);
  }
}

bool AddressSpace::Contains(CUdeviceptr address) {
  const Lock lock(mutex_);
  return Covering(regions_, address, [](const Reservation& region) { return region.size(); }) !=
         regions_.end();
}

}  // namespace gpuslice::shim
