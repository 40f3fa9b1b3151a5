#include "client/shim/memory/arena.h"

namespace gpuslice::shim {

Block* Arena::BlockAt(CUdeviceptr address) {
  const auto at = Covering(blocks_, address, [](const Block& block) { return block.range().size; });
  return at == blocks_.end() ? nullptr : &at->second;
}

Allocation* Arena::AllocationAt(CUdeviceptr address) {
  Block* block = BlockAt(address);
  return block == nullptr ? nullptr : block->Find(address);
}

Block* Arena::TakeBlock(Bytes size) {
  const auto at = cache_.find(size);
  if (at == cache_.end() || at->second.empty()) return nullptr;
  Block* block = at->second.back();
  at->second.pop_back();
  block->set_reused(true);
  cached_ -= size;
  in_use_ += size;
  return block;
}

void Arena::PutBlock(Block& block) {
  const Bytes size = block.range().size;
  cache_[size].push_back(&block);
  cached_ += size;
  in_use_ -= size;
}

void Arena::Publish() {
  const Bytes unused = heap_.held() - in_use_;
  // A cached block may be all that keeps the unused rest of its chunk.
  UsageMeter& meter = connection_.meter();
  wire::StoreWord(meter.gauges().gpus[gpu_].cached, cached_ > 0 || heap_.has_spares() ? unused : 0);
  meter.SetUnused(gpu_, UsageMeter::kArena, unused);
}

CUdeviceptr Arena::Place(Bytes size, CUcontext context) {
  const Bytes aligned = RoundUp(size, kAlignment);
  const bool small = size <= kLargestSmall;
  Block* block = nullptr;
  CUdeviceptr address = 0;
  if (const std::optional<Range> fit = small ? small_free_.BestFit(aligned) : std::nullopt) {
    address = fit->start;
    block = BlockAt(address);
    small_free_.Remove({address, aligned});
  } else {
    block = TakeBlock(RoundUp(size, kPage));
    if (block == nullptr) return 0;
    address = block->range().start;
    if (small) small_free_.Add({address + aligned, kPage - aligned});
  }
  block->Add({address, size, context, NewBufferId(), 0, gpu_});
  Publish();
  return address;
}

CUdeviceptr Arena::AllocateCached(Bytes size, CUcontext context) {
  const Lock lock(mutex_);
  return Place(size, context);
}

CUresult Arena::Allocate(Bytes size, CUcontext context, uint32_t flags, CUdeviceptr& address) {
  Evict(/*all=*/false);
  const Bytes pages = RoundUp(size, kPage);
  CUdeviceptr start = 0;
  Lock lock(mutex_);
  ++allocating_;
  lock.unlock();
  const CUresult result = heap_.Allocate(pages, flags, start);
  lock.lock();
  if (result == CUDA_SUCCESS) {
    Block& block = blocks_.try_emplace(start, Range{start, pages}).first->second;
    in_use_ += pages;
    PutBlock(block);
    address = Place(size, context);
    block.set_reused(false);
  }
  Publish();
  if (--allocating_ == 0) wire::StoreWord(connection_.meter().gauges().arriving[gpu_], 0);
  return result;
}

std::optional<Allocation> Arena::Find(CUdeviceptr address) {
  const Lock lock(mutex_);
  const Allocation* found = AllocationAt(address);
  if (found == nullptr) return std::nullopt;
  return *found;
}

void Arena::Update(CUdeviceptr address, const std::function<void(Allocation&)>& change) {
  const Lock lock(mutex_);
  if (Allocation* found = AllocationAt(address)) change(*found);
}

void Arena::Retire(Block& block) {
  const Range range = block.range();
  small_free_.Subtract(range);
  blocks_.erase(range.start);
  mutex_.unlock();
  heap_.Retire(range);
  mutex_.lock();
  in_use_ -= range.size;
}

bool Arena::Free(CUdeviceptr address) {
  Lock lock(mutex_);
  Block* block = BlockAt(address);
  Allocation* found = block == nullptr ? nullptr : block->Find(address);
  if (found == nullptr || found->address != address) return false;
  const Allocation allocation = *found;
  block->Remove(*found);
  if (block->retired() && block->empty()) {
    Retire(*block);
  } else if (allocation.shared) {
    // The others in its page stay, and it leaves a hole.
  } else if (allocation.size > kLargestSmall) {
    PutBlock(*block);
  } else if (const Range free = small_free_.Add({address, RoundUp(allocation.size, kAlignment)});
             free.size == kPage) {
    small_free_.Remove(free);
    PutBlock(*block);
  }
  Publish();
  lock.unlock();
  if (allocation.ipc_token != 0)
    connection_.Tell({.head = {.op = wire::Op::kUnexport, .token = allocation.ipc_token}});
  return true;
}

void Arena::FreeAllOf(CUcontext context) {
  std::vector<CUdeviceptr> addresses;
  {
    const Lock lock(mutex_);
    for (const auto& [start, block] : blocks_) {
      for (const Allocation& each : block.slots()) {
        if (each.size > 0 && each.context == context) addresses.push_back(each.address);
      }
    }
  }
  for (CUdeviceptr address : addresses) Free(address);
  Release(kMaxBytes);
}

void Arena::Evict(bool all) {
  std::vector<Range> evicted;
  Lock lock(mutex_);
  for (auto at = cache_.begin(); at != cache_.end();) {
    std::erase_if(at->second, [&](Block* block) {
      const bool stays = !all && block->reused();
      block->set_reused(false);
      if (!stays) evicted.push_back(block->range());
      return !stays;
    });
    at = at->second.empty() ? cache_.erase(at) : std::next(at);
  }
  if (evicted.empty()) return;
  for (const Range block : evicted) blocks_.erase(block.start);
  lock.unlock();
  heap_.Free(evicted);
  // They count as cached until the heap has them, so that the agent tells a sibling to wait.
  lock.lock();
  for (const Range block : evicted) cached_ -= block.size;
  Publish();
}

void Arena::Release(Bytes amount) {
  Evict(/*all=*/true);
  heap_.Release(amount);
  const Lock lock(mutex_);
  Publish();
}

}  // namespace gpuslice::shim
