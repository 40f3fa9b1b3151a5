#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/shim/memory/allocation.h"
#include "client/shim/support/range_set.h"

namespace gpuslice::shim {

inline constexpr Bytes kAlignment = 512;
// Allocations of up to this size share pages.
inline constexpr Bytes kLargestSmall = kPage / 2;

// Whole pages, and the allocations in them: one large one, or in a single page any number of small
// ones. Every operation takes the same time however many there are.
class Block {
 public:
  explicit Block(Range range) : range_(range) {}

  Range range() const { return range_; }
  // Whether an allocation that was shared has been freed. Its bytes are never used again.
  bool retired() const { return retired_; }
  bool empty() const { return slots_.empty(); }
  // Whether it has been taken from the arena's cache since the mark was last cleared.
  bool reused() const { return reused_; }
  void set_reused(bool reused) { reused_ = reused; }
  // Those of size 0 are vacant.
  std::span<const Allocation> slots() const { return slots_; }

  // `allocation` must be aligned, lie in the block and overlap no other.
  void Add(const Allocation& allocation);
  // Finds the allocation that has `address`, which is in the block, anywhere in it.
  Allocation* Find(CUdeviceptr address);
  // Takes what Find() returned.
  void Remove(Allocation& allocation);

 private:
  const Range range_;
  bool retired_ = false;
  bool reused_ = false;
  std::vector<Allocation> slots_;
  std::vector<uint16_t> vacant_;
  // For every kAlignment bytes, the slot of the last small allocation that had them.
  std::vector<uint16_t> owners_;
};

}  // namespace gpuslice::shim
