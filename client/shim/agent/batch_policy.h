#pragma once

#include <algorithm>
#include <map>

#include "base/bytes.h"

namespace gpuslice::shim {

// How many objects of one size to get from the agent at once. A size that keeps being asked for
// gets ever larger batches, so that few of them go unused. Not thread-safe.
class BatchPolicy {
 public:
  explicit BatchPolicy(Bytes largest_batch) : largest_batch_(largest_batch) {}

  // Returns at least 1. `room` is what the slice has idle.
  int64_t Next(Bytes size, Bytes room) {
    constexpr int64_t kMostObjects = 128;
    constexpr size_t kMostSizes = 256;
    if (fetched_.size() == kMostSizes) Reset();
    int64_t& fetched = fetched_[size];
    // Half of the room is left for other sizes and other processes.
    const int64_t fitting = std::min(largest_batch_, room / 2) / size;
    const int64_t count = std::clamp<int64_t>(std::min(2 * fetched, fitting), 1, kMostObjects);
    fetched += count;
    return count;
  }

  // Call it when cached memory has had to go back.
  void Reset() { fetched_.clear(); }

 private:
  const Bytes largest_batch_;
  std::map<Bytes, int64_t> fetched_;
};

}  // namespace gpuslice::shim
