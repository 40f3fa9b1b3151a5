#include "client/shim/arena.h"

namespace gpuslice::shim {
namespace {

constexpr Bytes kAlignment = 512;
constexpr Bytes kLargestSmall = kPage / 2;

Bytes SizeOf(const Allocation& allocation) { return allocation.size; }

}  // namespace

CUdeviceptr Arena::TakeBlock(Bytes size) {
  const auto at = cache_.find(size);
  if (at == cache_.end() || at->second.empty()) return 0;
  const CUdeviceptr address = at->second.back();
  at->second.pop_back();
  cached_ -= size;
  in_use_ += size;
  return address;
}

void Arena::PutBlock(Range block) {
  cache_[block.size].push_back(block.start);
  cached_ += block.size;
  in_use_ -= block.size;
}

void Arena::Publish() {
  const Bytes unused = heap_.mapped() - in_use_;
  // A cached block may be all that keeps the unused rest of its chunk.
  connection_.SetGauges(gpu_, unused, cached_ > 0 ? unused : 0);
}

CUdeviceptr Arena::Place(Bytes size, CUcontext context) {
  const Bytes aligned = RoundUp(size, kAlignment);
  CUdeviceptr address = 0;
  if (size > kLargestSmall) {
    address = TakeBlock(RoundUp(size, kPage));
  } else if (const std::optional<Range> fit = small_free_.BestFit(aligned)) {
    address = fit->start;
    small_free_.Remove({address, aligned});
  } else if ((address = TakeBlock(kPage)) != 0) {
    small_free_.Add({address + aligned, kPage - aligned});
  }
  if (address == 0) return 0;
  live_.emplace(address, Allocation{address, size, context, NewBufferId(), 0, gpu_});
  Publish();
  return address;
}

CUdeviceptr Arena::AllocateCached(Bytes size, CUcontext context) {
  const std::lock_guard lock(mutex_);
  return Place(size, context);
}

CUresult Arena::Allocate(Bytes size, CUcontext context, uint32_t flags, CUdeviceptr& address) {
  Range block{0, RoundUp(size, kPage)};
  CUdeviceptr start = 0;
  const CUresult result = heap_.Allocate(block.size, flags, start);
  if (result != CUDA_SUCCESS) return result;
  block.start = start;
  const std::lock_guard lock(mutex_);
  in_use_ += block.size;
  PutBlock(block);
  address = Place(size, context);
  return CUDA_SUCCESS;
}

std::optional<Allocation> Arena::Find(CUdeviceptr address) {
  const std::lock_guard lock(mutex_);
  const auto at = Covering(live_, address, SizeOf);
  if (at == live_.end()) return std::nullopt;
  return at->second;
}

uint64_t Arena::IpcToken(CUdeviceptr address) {
  const std::lock_guard lock(mutex_);
  const auto at = live_.find(address);
  if (at == live_.end()) return 0;
  if (at->second.ipc_token == 0) at->second.ipc_token = RandomToken();
  return at->second.ipc_token;
}

bool Arena::Free(CUdeviceptr address) {
  std::unique_lock lock(mutex_);
  const auto node = live_.extract(address);
  if (!node) return false;
  const Allocation& allocation = node.mapped();
  if (allocation.ipc_token != 0) {
    lock.unlock();
    connection_.Tell({.head = {.op = wire::Op::kUnexport, .token = allocation.ipc_token}});
    lock.lock();
  }
  if (allocation.size > kLargestSmall) {
    PutBlock({address, RoundUp(allocation.size, kPage)});
  } else if (const Range free = small_free_.Add({address, RoundUp(allocation.size, kAlignment)});
             free.size == kPage) {
    small_free_.Remove(free);
    PutBlock(free);
  }
  Publish();
  return true;
}

void Arena::FreeAllOf(CUcontext context) {
  std::vector<CUdeviceptr> addresses;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [address, allocation] : live_) {
      if (allocation.context == context) addresses.push_back(address);
    }
  }
  for (CUdeviceptr address : addresses) Free(address);
  Flush();
}

void Arena::Flush() {
  std::vector<Range> blocks;
  Bytes flushed = 0;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [size, addresses] : std::exchange(cache_, {})) {
      for (CUdeviceptr address : addresses) blocks.push_back({address, size});
      flushed += size * std::ssize(addresses);
    }
  }
  if (blocks.empty()) return;
  heap_.Free(blocks);
  // They count as cached until the agent has them, so that it tells a sibling to wait.
  const std::lock_guard lock(mutex_);
  cached_ -= flushed;
  Publish();
}

}  // namespace gpuslice::shim
