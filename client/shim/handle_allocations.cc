// cuMemAlloc and its kin: from the arena, or as loans.

#include "client/shim/handlers.h"

namespace gpuslice::shim {
namespace {

constexpr Bytes kPitchAlignment = 512;

// Returns the arena for this thread's context, and that context. A context that the hooks didn't
// make, such as a green one, has none: the shim wouldn't see it end.
Arena* CurrentArena(Runtime& rt, CUcontext& context, size_t& gpu) {
  if (rt.driver.cuCtxGetCurrent(&context) != CUDA_SUCCESS) return nullptr;
  const std::optional<size_t> found = rt.GpuOf(context);
  if (!found) return nullptr;
  gpu = *found;
  return rt.gpus[gpu].arena.get();
}

// Runs `allocate`, which sets `*address`, as a loan.
CUresult AllocateLent(Runtime& rt, const CUdeviceptr* address, const wire::Loans& charge,
                      const Lender::Call& allocate) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  CUresult result = rt.driver.cuCtxGetCurrent(&context);
  if (result == CUDA_SUCCESS) result = rt.driver.cuCtxGetDevice(&device);
  if (result != CUDA_SUCCESS) return result;
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (!gpu) return CUDA_ERROR_INVALID_CONTEXT;
  result = rt.lender.Lend(*gpu, charge, allocate);
  if (result == CUDA_SUCCESS) rt.lent.Set(*address, {*gpu, context, charge});
  return result;
}

// `allocate` is the driver's way to do the same.
template <typename Call>
CUresult Allocate(Runtime& rt, CUdeviceptr* address, Bytes size, Call allocate) {
  CUcontext context = nullptr;
  size_t gpu = 0;
  *address = 0;  // As the driver leaves it on failure.
  Arena* arena = CurrentArena(rt, context, gpu);
  // The driver's rounding shows in NVML, and is charged from there.
  if (arena == nullptr) return AllocateLent(rt, address, {.lent = size}, allocate);
  if (const CUdeviceptr cached = arena->AllocateCached(size, context)) {
    *address = cached;
    return CUDA_SUCCESS;
  }
  return rt.lender.InsistOnMapping(
      gpu, [&](uint32_t flags) { return arena->Allocate(size, context, flags, *address); });
}

}  // namespace

CUresult MemAlloc(Runtime& rt, decltype(&cuMemAlloc_v2) real, CUdeviceptr* address, size_t size) {
  auto allocate = [&] { return real(address, size); };
  return address == nullptr || size == 0 ? allocate()
                                         : Allocate(rt, address, Clamped(size), allocate);
}

CUresult MemAllocPitch(Runtime& rt, decltype(&cuMemAllocPitch_v2) real, CUdeviceptr* address,
                       size_t* pitch, size_t width, size_t height, unsigned element_size) {
  auto allocate = [&] { return real(address, pitch, width, height, element_size); };
  if (address == nullptr || pitch == nullptr || width == 0 || height == 0 ||
      (element_size != 4 && element_size != 8 && element_size != 16)) {
    return allocate();
  }
  *pitch = RoundUp(Clamped(width), kPitchAlignment);
  size_t size = 0;
  if (__builtin_mul_overflow(*pitch, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
  return Allocate(rt, address, Clamped(size), allocate);
}

CUresult MemAllocManaged(Runtime& rt, decltype(&cuMemAllocManaged) real, CUdeviceptr* address,
                         size_t size, unsigned flags) {
  auto allocate = [&] { return real(address, size, flags); };
  if (address == nullptr || size == 0) return allocate();
  return AllocateLent(rt, address, {.unlisted = RoundUp(Clamped(size), 4_KiB)}, allocate);
}

CUresult FreeLent(Runtime& rt, CUdeviceptr address, const Lender::Call& free) {
  if (rt.InArenas(address)) return CUDA_ERROR_INVALID_VALUE;
  // Forget it first: once it is freed, another thread may be given the same address.
  const std::optional<Runtime::LentPointer> pointer = rt.lent.Take(address);
  const CUresult result = free();
  if (pointer && result == CUDA_SUCCESS) rt.lender.Repay(pointer->gpu, pointer->charge);
  if (pointer && result != CUDA_SUCCESS) rt.lent.Set(address, *pointer);
  return result;
}

CUresult MemFree(Runtime& rt, decltype(&cuMemFree_v2) real, CUdeviceptr address) {
  const std::optional<Allocation> allocation = rt.FindInArenas(address);
  if (!allocation || allocation->address != address) {
    if (rt.views.Find(address)) return CUDA_ERROR_INVALID_VALUE;
    return FreeLent(rt, address, [&] { return real(address); });
  }
  const CUresult result = rt.WaitBeforeFree(allocation->context);
  if (result != CUDA_SUCCESS) return result;
  return rt.gpus[allocation->gpu].arena->Free(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace gpuslice::shim
