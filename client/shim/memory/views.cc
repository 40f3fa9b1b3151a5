#include "client/shim/memory/views.h"

#include "client/shim/support/range_set.h"

namespace gpuslice::shim {

CUresult Views::Add(View view, Grant& grant, Bytes offset, std::span<const CUdevice> devices,
                    CUmemAccess_flags access, CUdeviceptr& address) {
  if (offset < 0 || view.allocation.size <= 0 || view.allocation.size > grant.size() - offset) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  CUresult result = view.addresses.Reserve(driver_, grant.size(), kPage);
  if (result == CUDA_SUCCESS)
    result = grant.Map(driver_, view.addresses.address(), devices, access, view.pieces);
  if (result != CUDA_SUCCESS) return result;
  address = view.allocation.address = view.addresses.address() + offset;
  view.allocation.buffer_id = NewBufferId();
  view.devices.assign(devices.begin(), devices.end());
  view.access = access;
  const Lock lock(mutex_);
  views_.emplace(address, std::move(view));
  return CUDA_SUCCESS;
}

CUdeviceptr Views::Reopen(uint64_t ipc_token, CUcontext context) {
  const Lock lock(mutex_);
  for (auto& [address, view] : views_) {
    if (view.allocation.ipc_token != ipc_token || view.allocation.context != context) continue;
    ++view.opens;
    return address;
  }
  return 0;
}

std::optional<Allocation> Views::Find(CUdeviceptr address) {
  std::optional<Allocation> found;
  Update(address, [&](const Allocation& allocation) { found = allocation; });
  return found;
}

void Views::Update(CUdeviceptr address, const std::function<void(Allocation&)>& change) {
  const Lock lock(mutex_);
  const auto at = Covering(views_, address, [](const View& view) { return view.allocation.size; });
  if (at != views_.end()) change(at->second.allocation);
}

std::vector<wire::Entry> Views::ChunksOf(CUdeviceptr address) {
  const Lock lock(mutex_);
  std::vector<wire::Entry> chunks;
  if (const auto at = views_.find(address); at != views_.end()) {
    for (const Piece& piece : at->second.pieces) chunks.push_back(piece.chunk);
  }
  return chunks;
}

void Views::Pause(std::vector<MappedPiece>& pieces) {
  const Lock lock(mutex_);
  mutex_.Pause();
  for (auto& [address, view] : views_) {
    for (Piece& piece : view.pieces) pieces.push_back({&piece, view.devices, view.access});
  }
}

std::optional<std::pair<std::string, uint64_t>> Views::TakeWriter(CUdeviceptr address) {
  const Lock lock(mutex_);
  const auto at = views_.find(address);
  if (at == views_.end() || at->second.writer == 0) return std::nullopt;
  return std::pair(at->second.name, std::exchange(at->second.writer, 0));
}

bool Views::Close(CUdeviceptr address) {
  Lock lock(mutex_);
  const auto at = views_.find(address);
  if (at == views_.end()) return false;
  if (--at->second.opens > 0) return true;
  const auto node = views_.extract(at);
  lock.unlock();
  ReturnPieces(connection_, node.mapped().allocation.gpu, std::move(node.mapped().pieces));
  return true;
}

void Views::CloseAllOf(CUcontext context) {
  std::vector<CUdeviceptr> addresses;
  {
    const Lock lock(mutex_);
    for (auto& [address, view] : views_) {
      if (view.allocation.context != context) continue;
      view.opens = 1;
      addresses.push_back(address);
    }
  }
  for (CUdeviceptr address : addresses) Close(address);
}

}  // namespace gpuslice::shim
