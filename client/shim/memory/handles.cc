#include "client/shim/memory/handles.h"

namespace gpuslice::shim {

void Handles::Add(Handle handle, std::shared_ptr<Charge> charge,
                  std::optional<LoanCache::Kind> kind) {
  const Lock lock(mutex_);
  handles_[handle] = {.charge = std::move(charge), .kind = kind};
}

void Handles::NeverReuse(Handle handle) {
  const Lock lock(mutex_);
  if (const auto at = handles_.find(handle); at != handles_.end()) at->second.kind.reset();
}

void Handles::NeverReuse(Range mapped) {
  const Lock lock(mutex_);
  for (Memory* memory : MappedIn(mapped)) memory->kind.reset();
}

std::vector<Handles::Memory*> Handles::MappedIn(Range range) {
  std::vector<Memory*> found;
  auto at = Covering(mappings_, range.start, [](const Mapped& mapped) { return mapped.size; });
  if (at == mappings_.end()) at = mappings_.lower_bound(range.start);
  for (; at != mappings_.end() && at->first < range.end(); ++at)
    found.push_back(&handles_.at(at->second.handle));
  return found;
}

void Handles::EndIfUnused(Handle handle) {
  const auto at = handles_.find(handle);
  if (at->second.handles + at->second.mappings > 0) return;
  Memory memory = std::move(at->second);
  handles_.erase(at);
  if (memory.withheld && memory.kind) {
    memory.charge->HandOver();
    return cache_.Put(*memory.kind, handle);
  }
  if (memory.withheld) driver_.cuMemRelease(handle);
  if (memory.charge != nullptr) exports_.Release(std::move(memory.charge));
}

CUresult Handles::Import(const Handle* handle, int fd, const Lender::Call& call) {
  const Lock lock(mutex_);
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
  const auto [at, added] = handles_.try_emplace(*handle);
  if (added) {
    // With no copy, NVML charges this process once the exporter and its fds are gone.
    at->second.imported = std::make_shared<PrivateFd>(PrivateFd::SpareCopy(fd));
  } else {
    ++at->second.handles;
  }
  return result;
}

CUresult Handles::Retain(const Handle* handle, const Lender::Call& call) {
  const Lock lock(mutex_);
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
  if (const auto at = handles_.find(*handle); at != handles_.end()) ++at->second.handles;
  return result;
}

CUresult Handles::Release(Handle handle, const Lender::Call& call) {
  const Lock lock(mutex_);
  const auto at = handles_.find(handle);
  if (at == handles_.end()) return cache_.HasHandle(handle) ? CUDA_ERROR_INVALID_VALUE : call();
  Memory& memory = at->second;
  if (memory.withheld && memory.handles == 0) return CUDA_ERROR_INVALID_VALUE;
  if (memory.kind && !memory.withheld) {
    memory.withheld = true;
  } else if (const CUresult result = call(); result != CUDA_SUCCESS) {
    return result;
  }
  memory.handles = std::max(memory.handles - 1, 0);
  EndIfUnused(handle);
  return CUDA_SUCCESS;
}

CUresult Handles::Map(Handle handle, Range range, const Lender::Call& call) {
  const Lock lock(mutex_);
  const auto at = handles_.find(handle);
  if (at == handles_.end() && cache_.HasHandle(handle)) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = call();
  if (result == CUDA_SUCCESS && at != handles_.end()) {
    ++at->second.mappings;
    mappings_[range.start] = {handle, range.size};
  }
  return result;
}

CUresult Handles::Unmap(CUdeviceptr address, size_t size, const Lender::Call& call) {
  const Lock lock(mutex_);
  const CUresult result = call();
  auto at = mappings_.lower_bound(address);
  while (result == CUDA_SUCCESS && at != mappings_.end() && at->first - address < size) {
    --handles_.at(at->second.handle).mappings;
    EndIfUnused(at->second.handle);
    at = mappings_.erase(at);
  }
  return result;
}

void Handles::Exported(Handle handle, int fd) {
  const Lock lock(mutex_);
  const auto at = handles_.find(handle);
  if (at == handles_.end() || at->second.charge == nullptr) return;
  Memory& memory = at->second;
  if (memory.export_id == 0) memory.export_id = exports_.NewId();
  exports_.Add(fd, {memory.export_id, memory.charge->gpu(), memory.charge->size()},
               {memory.charge});
}

void Handles::HoldMapped(Range range, export_watch::Export& entry,
                         std::vector<Exports::Hold>& holds) {
  const Lock lock(mutex_);
  for (Memory* memory : MappedIn(range)) {
    memory->kind.reset();
    if (memory->charge == nullptr) {
      holds.push_back(memory->imported);
    } else {
      holds.push_back(memory->charge);
      entry.gpu = memory->charge->gpu();
      entry.size += memory->charge->size();
    }
  }
}

}  // namespace gpuslice::shim
