#include "client/shim/memory/peers.h"

#include <algorithm>

namespace gpuslice::shim {

std::vector<CUcontext> Peers::ReadersOf(CUcontext owner) {
  const Lock lock(mutex_);
  std::vector<CUcontext> readers;
  for (const Link& link : links_) {
    if (link.owner == owner) readers.push_back(link.reader);
  }
  return readers;
}

CUresult Peers::Add(const Link& link) {
  const Lock lock(mutex_);
  const CUresult result = apply_(link, true);
  if (result == CUDA_SUCCESS) links_.push_back(link);
  return result;
}

CUresult Peers::RemoveIf(const std::function<bool(const Link&)>& matches) {
  const Lock lock(mutex_);
  std::vector<Link> removed;
  std::ranges::copy_if(links_, std::back_inserter(removed), matches);
  std::erase_if(links_, matches);
  CUresult first = CUDA_SUCCESS;
  for (const Link& link : removed) {
    const bool needed = std::ranges::any_of(links_, [&](const Link& other) {
      return other.reader_gpu == link.reader_gpu && other.owner_gpu == link.owner_gpu;
    });
    const CUresult result = needed ? CUDA_SUCCESS : apply_(link, false);
    if (first == CUDA_SUCCESS) first = result;
  }
  return first;
}

}  // namespace gpuslice::shim
