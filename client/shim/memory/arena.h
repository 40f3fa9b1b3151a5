#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/shim/memory/block.h"
#include "client/shim/memory/heap.h"
#include "client/shim/support/brief_mutex.h"

namespace gpuslice::shim {

// Serves cuMemAlloc on one GPU. Like the driver, it gives a large allocation whole pages and packs
// small ones into shared pages. A freed block is cached for the next allocation of its size. When
// another size is needed, the blocks that aren't being reused go to the heap, which builds from
// their chunks. A block that was shared goes back to the agent, which knows who still maps it.
// Thread-safe, and the warm path waits for no driver or agent call of another thread.
class Arena {
 public:
  Arena(const Driver& driver, Connection& connection, size_t gpu, CUdevice device)
      : connection_(connection), gpu_(gpu), heap_(driver, connection, gpu, device) {}

  Heap& heap() { return heap_; }

  // Returns 0 if the memory isn't at hand.
  CUdeviceptr AllocateCached(Bytes size, CUcontext context);
  // Makes one try with the agent. `flags` go to it.
  CUresult Allocate(Bytes size, CUcontext context, uint32_t flags, CUdeviceptr& address);

  // Finds the allocation that has `address` anywhere in it.
  std::optional<Allocation> Find(CUdeviceptr address);
  // Has `change` change that allocation's token or flags, if there is one.
  void Update(CUdeviceptr address, const std::function<void(Allocation&)>& change);

  // Nothing on the GPU may still be using the memory.
  bool Free(CUdeviceptr address);
  void FreeAllOf(CUcontext context);

  // Gives cached memory back to the slice, until it makes `amount`.
  void Release(Bytes amount);

 private:
  // Gives the heap the cached blocks: all, or those that weren't reused since the last time.
  void Evict(bool all) GPUSLICE_EXCLUDES(mutex_);
  void Retire(Block& block) GPUSLICE_REQUIRES(mutex_);  // Unlocks for a while.
  CUdeviceptr Place(Bytes size, CUcontext context) GPUSLICE_REQUIRES(mutex_);
  Block* BlockAt(CUdeviceptr address) GPUSLICE_REQUIRES(mutex_);
  Allocation* AllocationAt(CUdeviceptr address) GPUSLICE_REQUIRES(mutex_);
  Block* TakeBlock(Bytes size) GPUSLICE_REQUIRES(mutex_);
  void PutBlock(Block& block) GPUSLICE_REQUIRES(mutex_);
  void Publish() GPUSLICE_REQUIRES(mutex_);

  Connection& connection_;
  const size_t gpu_;
  Heap heap_;

  BriefMutex mutex_;
  std::map<CUdeviceptr, Block> blocks_
      GPUSLICE_GUARDED_BY(mutex_);  // Cached ones too, so the warm path never changes it.
  RangeSet small_free_ GPUSLICE_GUARDED_BY(mutex_){
      kPage};  // In the pages that have small allocations.
  std::unordered_map<Bytes, std::vector<Block*>> cache_ GPUSLICE_GUARDED_BY(mutex_);
  Bytes cached_ GPUSLICE_GUARDED_BY(mutex_) = 0;
  Bytes in_use_ GPUSLICE_GUARDED_BY(mutex_) = 0;    // In blocks that aren't cached.
  int allocating_ GPUSLICE_GUARDED_BY(mutex_) = 0;  // Threads whose batch may be unpublished.
};

}  // namespace gpuslice::shim
