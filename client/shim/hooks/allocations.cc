// cuMemAlloc and its kin: from the arena, or as loans.

#include "client/shim/hooks/handlers.h"
#include "client/shim/memory/quick_free.h"

namespace gpuslice::shim {
namespace {

using Reuse = LentPointer::Reuse;

constexpr Bytes kPitchAlignment = 512;
// The GPU's page tables for pinned host memory take this fraction of its size, and NVML omits them.
constexpr Bytes kPageTableRatio = 512;
constexpr Bytes kSmallestPinned = 16_MiB;  // Less isn't worth two messages.

// Runs `allocate`, which sets `*address` to `size` bytes, as a loan. `flags` are those of
// Lender::Lend.
CUresult AllocateLent(Runtime& rt, const CUdeviceptr* address, Bytes size,
                      const wire::Loans& charge, const Lender::Call& allocate,
                      Reuse reuse = Reuse::kNothing, uint32_t flags = 0) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  CUresult result = rt.driver.cuCtxGetCurrent(&context);
  if (result == CUDA_SUCCESS) result = rt.driver.cuCtxGetDevice(&device);
  if (result != CUDA_SUCCESS) return result;
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (!gpu) return CUDA_ERROR_INVALID_CONTEXT;
  if (reuse == Reuse::kCredit && rt.loan_cache.TakeCredit(*gpu, charge)) {
    result = allocate();
    if (result != CUDA_SUCCESS) rt.connection->Settle(*gpu, {.unlisted = -charge.unlisted});
  } else {
    result = rt.lender.Lend(*gpu, charge, allocate, flags);
  }
  if (result == CUDA_SUCCESS)
    rt.lent.Add(
        {*address, size, context, std::make_shared<Charge>(*rt.connection, *gpu, charge), reuse});
  return result;
}

// The driver packs small allocations into pages, and only a new page costs anything. The headroom
// serves that for the moment until it is paid for.
CUresult AllocateSmall(Runtime& rt, CUdeviceptr* address, Bytes size, CUcontext context, size_t gpu,
                       const Lender::Call& allocate) {
  constexpr wire::Loans kOnePage{.lent = kPage};
  std::shared_ptr<Charge> charge;
  CUresult result = allocate();
  if (result == CUDA_SUCCESS) charge = rt.lent.ChargeOfPage(*address);
  if (result == CUDA_SUCCESS && charge == nullptr && !rt.loan_cache.TakeCredit(gpu, kOnePage)) {
    if (const Bytes loan = rt.lender.BorrowIfIdle(gpu, kPage); loan > 0) {
      rt.connection->Settle(gpu, {.lent = kPage, .open = -loan});
    } else {
      FreeWithoutWaiting(rt.driver, context, {address, 1});
      *address = 0;
      result = CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) result = rt.lender.Lend(gpu, kOnePage, allocate);
  if (result != CUDA_SUCCESS) return result;
  if (charge == nullptr) charge = std::make_shared<Charge>(*rt.connection, gpu, kOnePage);
  rt.lent.Add(
      {*address, size, context, std::move(charge), Reuse::kCredit, 0, /*shares_page=*/true});
  return result;
}

// Has the driver allocate all that it would use up anyway, so that the memory fits more requests.
CUresult AllocateReusable(Runtime& rt, CUdeviceptr* address, Bytes size, CUcontext context,
                          size_t gpu) {
  const Bytes rounded = RoundUp(size, kPage);
  const CUresult result = rt.loan_cache.Get(
      {gpu, rounded, context},
      [&](CUdeviceptr& made) { return rt.driver.cuMemAlloc_v2(&made, rounded); }, *address);
  if (result != CUDA_SUCCESS) return result;
  rt.lent.Add({*address, size, context,
               std::make_shared<Charge>(*rt.connection, gpu, wire::Loans{.lent = rounded}),
               Reuse::kMemory, NewBufferId()});
  return result;
}

// Frees `pointer`, which has been taken from `rt.lent`, by running `free`. Puts it back on failure.
CUresult FreeTaken(Runtime& rt, LentPointer pointer, const Lender::Call& free, bool may_cache) {
  Charge& charge = *pointer.charge;
  // The driver may also wait for the peers that can read it.
  const bool cache =
      may_cache && pointer.reuse == Reuse::kMemory && rt.peers.ReadersOf(pointer.context).empty();
  const CUresult result = cache ? rt.WaitBeforeFree(pointer.context) : free();
  if (result != CUDA_SUCCESS) {
    rt.lent.Add(pointer);
  } else if (cache) {
    rt.loan_cache.Put({charge.gpu(), charge.size(), pointer.context}, pointer.address);
    charge.HandOver();
  } else if (pointer.shares_page && rt.lent.ChargeOfPage(pointer.address) != nullptr) {
    // The others in its page keep the charge.
  } else if (pointer.reuse == Reuse::kCredit && pointer.charge.use_count() == 1 &&
             rt.loan_cache.PutCredit(charge.gpu(), charge.loans())) {
    charge.HandOver();
  } else {
    rt.exports.Release(std::move(pointer.charge));
  }
  return result;
}

// The driver takes managed memory when it is first touched, and until then anybody could have it.
void MakeResident(const Runtime& rt, CUdeviceptr address, size_t size) {
  const RelaxedCapture relaxed(rt.driver);
  CUdevice device = 0;
  CUstream stream = nullptr;
  if (Clamped(size) < kPage || rt.driver.cuCtxGetDevice(&device) != CUDA_SUCCESS ||
      rt.driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) {
    return;
  }
  if (rt.driver.cuMemPrefetchAsync(address, size, device, stream) == CUDA_SUCCESS)
    rt.driver.cuStreamSynchronize(stream);
  rt.driver.cuStreamDestroy_v2(stream);
}

// `allocate` is the driver's way to do the same.
template <typename Call>
CUresult Allocate(Runtime& rt, CUdeviceptr* address, Bytes size, Call allocate) {
  CUcontext context = nullptr;
  *address = 0;  // As the driver leaves it on failure.
  rt.driver.cuCtxGetCurrent(&context);
  // The shim wouldn't see the end of a context that the hooks didn't make, such as a green one.
  const std::optional<size_t> gpu = rt.tool == Tool::kNone ? rt.GpuOf(context) : std::nullopt;
  // The driver's rounding shows in NVML, and is charged from there.
  if (!gpu) return AllocateLent(rt, address, size, {.lent = size}, allocate);
  if (const CUresult allowed = rt.CheckCaptures(); allowed != CUDA_SUCCESS) return allowed;
  Arena* arena = rt.gpus[*gpu].arena.get();
  if (arena == nullptr) {
    return size > kLargestSmall ? AllocateReusable(rt, address, size, context, *gpu)
                                : AllocateSmall(rt, address, size, context, *gpu, allocate);
  }
  if (const CUdeviceptr cached = arena->AllocateCached(size, context)) {
    *address = cached;
    return CUDA_SUCCESS;
  }
  return rt.lender.MapWithRetries(
      *gpu, [&](uint32_t flags) { return arena->Allocate(size, context, flags, *address); });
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
  auto allocate_resident = [&] {
    const CUresult result = allocate();
    if (result == CUDA_SUCCESS) MakeResident(rt, *address, size);
    return result;
  };
  return AllocateLent(rt, address, Clamped(size), {.unlisted = RoundUp(Clamped(size), 4_KiB)},
                      allocate_resident, Reuse::kCredit);
}

CUresult Pin(Runtime& rt, void* const* pointer, size_t size, const Lender::Call& pin) {
  if (pointer == nullptr || Clamped(size) < kSmallestPinned) return pin();
  CUdeviceptr address = 0;
  auto pin_and_note = [&] {
    const CUresult result = pin();
    address = reinterpret_cast<CUdeviceptr>(*pointer);
    return result;
  };
  return AllocateLent(rt, &address, Clamped(size), {.unlisted = Clamped(size) / kPageTableRatio},
                      pin_and_note, Reuse::kNothing, wire::kUpTo);
}

CUresult FreeLent(Runtime& rt, CUdeviceptr address, const Lender::Call& free, bool may_cache) {
  // Forget it first: once it is freed, another thread may be given the same address.
  if (std::optional<LentPointer> pointer = rt.lent.Take(address))
    return FreeTaken(rt, *std::move(pointer), free, may_cache);
  return rt.InArenas(address) || rt.loan_cache.HasAddress(address) ? CUDA_ERROR_INVALID_VALUE
                                                                   : free();
}

CUresult MemFree(Runtime& rt, decltype(&cuMemFree_v2) real, CUdeviceptr address) {
  const std::optional<Allocation> allocation = rt.FindInArenas(address);
  if (!allocation || allocation->address != address) {
    if (rt.views.Find(address)) return CUDA_ERROR_INVALID_VALUE;
    return FreeLent(
        rt, address, [&] { return real(address); }, /*may_cache=*/true);
  }
  const CUresult result = rt.WaitBeforeFree(allocation->context);
  if (result != CUDA_SUCCESS) return result;
  if (rt.gpus.size() > 1) {
    // A peer's own failure is for its own calls to report.
    for (CUcontext reader : rt.peers.ReadersOf(allocation->context)) rt.WaitBeforeFree(reader);
  }
  return rt.gpus[allocation->gpu].arena->Free(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace gpuslice::shim
