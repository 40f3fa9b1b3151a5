// Memory that the program shares by fd or by fabric handle. It stays charged to this slice for as
// long as anything holds it.

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

constexpr auto kPosix = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

int AsFd(void* shareable) { return static_cast<int>(reinterpret_cast<intptr_t>(shareable)); }

// Keeps the agent from giving the chunks to anybody else.
Exports::Hold HoldChunks(Connection& connection, size_t gpu, std::vector<wire::Entry> chunks) {
  connection.Retain(chunks);
  return std::make_shared<Grant>(connection, gpu, Answer{.entries = std::move(chunks)});
}

// Adds the shim's own memory at `range` to an export. Returns whether there is any.
bool HoldChunksAt(Runtime& rt, Range range, export_watch::Export& entry,
                  std::vector<Exports::Hold>& holds) {
  const std::optional<Allocation> allocation = rt.Find(range.start);
  if (!allocation) return false;
  std::vector<wire::Entry> chunks = rt.views.ChunksOf(allocation->address);
  if (chunks.empty()) {
    Arena& arena = *rt.gpus[allocation->gpu].arena;
    arena.Update(range.start, [](Allocation& exported) { exported.shared = true; });
    Bytes offset = 0;
    chunks = arena.heap().ChunksOf(range, offset);
  }
  entry.gpu = allocation->gpu;
  for (const wire::Entry& chunk : chunks) entry.size += chunk.bytes;
  holds.push_back(HoldChunks(*rt.connection, allocation->gpu, std::move(chunks)));
  return true;
}

}  // namespace

CUresult ExportHandle(Runtime& rt, decltype(&cuMemExportToShareableHandle) real, void* shareable,
                      CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                      unsigned long long flags) {
  if (rt.loan_cache.HasHandle(handle)) return CUDA_ERROR_INVALID_VALUE;
  rt.handles.NeverReuse(handle);
  const CUresult result = real(shareable, handle, type, flags);
  if (result != CUDA_SUCCESS) return result;
  if (type == kPosix) {
    rt.handles.Exported(handle, *static_cast<int*>(shareable));
  } else {
    rt.exports.AddUnwatched();
  }
  return result;
}

CUresult ImportHandle(Runtime& rt, decltype(&cuMemImportFromShareableHandle) real,
                      CUmemGenericAllocationHandle* handle, void* shareable,
                      CUmemAllocationHandleType type) {
  return rt.handles.Import(handle, type == kPosix ? AsFd(shareable) : -1,
                           [&] { return real(handle, shareable, type); });
}

CUresult ExportPool(Runtime& rt, decltype(&cuMemPoolExportToShareableHandle) real, void* shareable,
                    CUmemoryPool pool, CUmemAllocationHandleType type, unsigned long long flags) {
  const CUresult result = real(shareable, pool, type, flags);
  if (result != CUDA_SUCCESS) return result;
  return rt.pools.Exported(pool, type == kPosix ? *static_cast<int*>(shareable) : -1);
}

CUresult ImportPool(Runtime& rt, decltype(&cuMemPoolImportFromShareableHandle) real,
                    CUmemoryPool* pool, void* shareable, CUmemAllocationHandleType type,
                    unsigned long long flags) {
  const CUresult result = real(pool, shareable, type, flags);
  if (result == CUDA_SUCCESS && type == kPosix) rt.pools.Imported(*pool, AsFd(shareable));
  return result;
}

CUresult ExportRange(Runtime& rt, decltype(&cuMemGetHandleForAddressRange) real, void* handle,
                     CUdeviceptr address, size_t size, CUmemRangeHandleType type,
                     unsigned long long flags) {
  if ((rt.InArenas(address) && !rt.FindInArenas(address)) || rt.loan_cache.HasAddress(address))
    return CUDA_ERROR_INVALID_VALUE;
  rt.lent.NeverReuse(address);
  const CUresult result = real(handle, address, size, type, flags);
  if (result != CUDA_SUCCESS || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD) return result;
  const Range range{address, Clamped(size)};
  export_watch::Export entry{.id = rt.exports.NewId()};
  std::vector<Exports::Hold> holds;
  const bool in_chunks = HoldChunksAt(rt, range, entry, holds);
  if (!in_chunks) rt.handles.HoldMapped(range, entry, holds);
  if (const std::optional<LentPointer> lent = rt.lent.Find(address)) {
    holds.push_back(lent->charge);
    entry.gpu = lent->charge->gpu();
    entry.size = lent->charge->size();
  }
  if (holds.empty()) {
    rt.exports.AddUnwatched();
  } else if (!rt.exports.Add(*static_cast<int*>(handle), entry, std::move(holds)) && in_chunks) {
    close(*static_cast<int*>(handle));  // Its chunks could go to a sibling while it shows them.
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return result;
}

}  // namespace gpuslice::shim
