// The program's own virtual memory management.

#include <algorithm>
#include <bit>

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

// Whether `access` would open memory to a GPU outside the slice. Revoking is always allowed.
bool ReachesOutside(const Runtime& rt, const CUmemAccessDesc* access, size_t count) {
  return access != nullptr && std::any_of(access, access + count, [&](const CUmemAccessDesc& one) {
           return one.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                  one.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE && !rt.GpuOf(one.location.id);
         });
}

// The driver refuses these calls for cuMemAlloc's pointers, and libraries tell the kinds apart so.
bool IsTheShims(Runtime& rt, CUdeviceptr address) {
  return rt.InArenas(address) || rt.views.Find(address);
}

}  // namespace

CUresult MemCreate(Runtime& rt, decltype(&cuMemCreate) real, CUmemGenericAllocationHandle* handle,
                   size_t size, const CUmemAllocationProp* properties, unsigned long long flags) {
  auto create = [&] { return real(handle, size, properties, flags); };
  if (handle == nullptr || properties == nullptr || size == 0 ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return create();
  }
  const std::optional<size_t> gpu = rt.GpuOf(properties->location.id);
  if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  const wire::Loans loans{.lent = Clamped(size)};
  std::optional<LoanCache::Kind> kind;
  // Sparse arrays hold their memory in a way that the shim doesn't follow.
  if (rt.tool == Tool::kNone && flags == 0 && properties->allocFlags.usage == 0)
    kind = {*gpu, loans.lent, nullptr, std::bit_cast<decltype(kind->properties)>(*properties)};
  auto make = [&](LoanCache::Object& made) { return real(&made, size, properties, flags); };
  const CUresult result =
      kind ? rt.loan_cache.Get(*kind, make, *handle) : rt.lender.Lend(*gpu, loans, create);
  if (result == CUDA_SUCCESS)
    rt.handles.Add(*handle, std::make_shared<Charge>(*rt.connection, *gpu, loans), kind);
  return result;
}

CUresult MemRelease(Runtime& rt, decltype(&cuMemRelease) real,
                    CUmemGenericAllocationHandle handle) {
  return rt.handles.Release(handle, [&] { return real(handle); });
}

CUresult RetainHandle(Runtime& rt, decltype(&cuMemRetainAllocationHandle) real,
                      CUmemGenericAllocationHandle* handle, void* address) {
  if (IsTheShims(rt, reinterpret_cast<CUdeviceptr>(address))) return CUDA_ERROR_INVALID_VALUE;
  return rt.handles.Retain(handle, [&] { return real(handle, address); });
}

CUresult MemMap(Runtime& rt, decltype(&cuMemMap) real, CUdeviceptr address, size_t size,
                size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return RetryIfFull(rt, [&] {
    return rt.handles.Map(handle, {address, Clamped(size)},
                          [&] { return real(address, size, offset, handle, flags); });
  });
}

CUresult MemUnmap(Runtime& rt, decltype(&cuMemUnmap) real, CUdeviceptr address, size_t size) {
  if (IsTheShims(rt, address)) return CUDA_ERROR_INVALID_VALUE;
  return rt.handles.Unmap(address, size, [&] { return real(address, size); });
}

CUresult MemSetAccess(Runtime& rt, decltype(&cuMemSetAccess) real, CUdeviceptr address, size_t size,
                      const CUmemAccessDesc* access, size_t count) {
  if (ReachesOutside(rt, access, count)) return CUDA_ERROR_INVALID_DEVICE;
  if (rt.InArenas(address)) return CUDA_ERROR_INVALID_VALUE;
  return RetryIfFull(rt, real, address, size, access, count);
}

// A sparse array holds the memory that is mapped into it.
CUresult MapArrays(Runtime& rt, decltype(&cuMemMapArrayAsync) real, CUarrayMapInfo* operations,
                   unsigned count, CUstream stream) {
  for (unsigned i = 0; operations != nullptr && i < count; ++i) {
    if (operations[i].memOperationType == CU_MEM_OPERATION_TYPE_MAP)
      rt.handles.NeverReuse(operations[i].memHandle.memHandle);
  }
  return RetryIfFull(rt, real, operations, count, stream);
}

CUresult PoolSetAccess(Runtime& rt, decltype(&cuMemPoolSetAccess) real, CUmemoryPool pool,
                       const CUmemAccessDesc* access, size_t count) {
  return ReachesOutside(rt, access, count) ? CUDA_ERROR_INVALID_DEVICE : real(pool, access, count);
}

}  // namespace gpuslice::shim
