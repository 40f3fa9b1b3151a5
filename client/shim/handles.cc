#include "client/shim/handles.h"

#include <fcntl.h>

namespace gpuslice::shim {
namespace {

// An exported fd is marked with a signal number, which means nothing without O_ASYNC, to tell it
// from a later file that gets the same fd.
constexpr int kFdMark = 61;

}  // namespace

void Handles::Add(Handle handle, size_t gpu, Bytes size) {
  const std::lock_guard lock(mutex_);
  handles_[handle] = std::make_shared<Memory>(Memory{gpu, size});
}

void Handles::Unreference(Handle handle) {
  const auto at = handles_.find(handle);
  if (at == handles_.end() || --at->second->references > 0) return;
  const std::shared_ptr<Memory> memory = std::move(at->second);
  handles_.erase(at);
  std::erase_if(fds_, [&](const auto& entry) {
    const bool closed = entry.second == memory && fcntl(entry.first, F_GETSIG) != kFdMark;
    memory->fds -= closed ? 1 : 0;
    return closed;
  });
  // NVML charges nobody for memory that only an fd keeps.
  connection_.Settle(memory->gpu,
                     {.lent = -memory->size, .unlisted = memory->fds > 0 ? memory->size : 0});
}

void Handles::DropFd(Memory& memory) {
  if (--memory.fds == 0 && memory.references == 0)
    connection_.Settle(memory.gpu, {.unlisted = -memory.size});
}

CUresult Handles::Retain(const Handle* handle, const Lender::Call& call) {
  const std::lock_guard lock(mutex_);
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
  if (const auto at = handles_.find(*handle); at != handles_.end()) ++at->second->references;
  return result;
}

CUresult Handles::Release(Handle handle, const Lender::Call& call) {
  const std::lock_guard lock(mutex_);
  const CUresult result = call();
  if (result == CUDA_SUCCESS) Unreference(handle);
  return result;
}

CUresult Handles::Map(Handle handle, CUdeviceptr address, const Lender::Call& call) {
  const std::lock_guard lock(mutex_);
  const CUresult result = call();
  if (const auto at = handles_.find(handle); result == CUDA_SUCCESS && at != handles_.end()) {
    ++at->second->references;
    mappings_[address] = handle;
  }
  return result;
}

CUresult Handles::Unmap(CUdeviceptr address, size_t size, const Lender::Call& call) {
  const std::lock_guard lock(mutex_);
  const CUresult result = call();
  auto at = mappings_.lower_bound(address);
  while (result == CUDA_SUCCESS && at != mappings_.end() && at->first - address < size) {
    Unreference(at->second);
    at = mappings_.erase(at);
  }
  return result;
}

void Handles::Exported(Handle handle, int fd) {
  const std::lock_guard lock(mutex_);
  if (const auto earlier = fds_.extract(fd)) DropFd(*earlier.mapped());
  const auto at = handles_.find(handle);
  if (at == handles_.end() || fcntl(fd, F_SETSIG, kFdMark) != 0) return;
  ++at->second->fds;
  fds_[fd] = at->second;
}

void Handles::Refresh() {
  const std::lock_guard lock(mutex_);
  std::erase_if(fds_, [&](const auto& entry) {
    const bool closed = entry.second->references == 0 && fcntl(entry.first, F_GETSIG) != kFdMark;
    if (closed) DropFd(*entry.second);
    return closed;
  });
}

}  // namespace gpuslice::shim
