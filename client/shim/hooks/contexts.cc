// Contexts, and the device as the program sees it.

#include <climits>
#include <limits>

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

constexpr Bytes kContextGuess = 640_MiB;  // One takes 518 MiB on an H100.
constexpr Bytes kLargestStack = 512_KiB;  // The driver refuses more.

// In doubt it hasn't: its memory must not be freed under the program.
bool PrimaryHasEnded(const Runtime& rt, CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return rt.driver.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS &&
         active == 0;
}

// Notices that the last reference to a primary context has gone.
void EndPrimaryIfOver(Runtime& rt, size_t gpu) GPUSLICE_REQUIRES(rt.context_mutex) {
  Runtime::Gpu& own = rt.gpus[gpu];
  if (own.primary != nullptr && own.device && PrimaryHasEnded(rt, *own.device))
    rt.EndContext(own.primary.exchange(nullptr));
}

CUcontext CurrentContext(const Runtime& rt) {
  CUcontext context = nullptr;
  rt.driver.cuCtxGetCurrent(&context);
  return context;
}

template <typename Size>
CUresult ShowSliceSize(Runtime& rt, CUresult (*real)(Size*, CUdevice), Size* total,
                       CUdevice device) {
  CUresult result = real(total, device);
  if (result != CUDA_SUCCESS) return result;
  UsageMeter::Usage usage;
  if (const std::optional<size_t> gpu = rt.GpuOf(device)) result = rt.Query(*gpu, usage);
  *total = std::min<size_t>(usage.size, std::numeric_limits<Size>::max());
  return result;
}

}  // namespace

CUresult RetainPrimary(Runtime& rt, decltype(&cuDevicePrimaryCtxRetain) real, CUcontext* context,
                       CUdevice device) {
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  const Lock lock(rt.context_mutex);
  std::atomic<CUcontext>& primary = rt.gpus[*gpu].primary;
  EndPrimaryIfOver(rt, *gpu);
  if (primary != nullptr || context == nullptr) return real(context, device);
  const CUresult result = rt.lender.LendByGuess(
      *gpu, kContextGuess, [&] { return real(context, device); },
      [&] { rt.driver.cuDevicePrimaryCtxRelease_v2(device); }, 1);
  if (result == CUDA_SUCCESS) rt.BeginContext(primary = *context, *gpu);
  return result;
}

CUresult EndPrimary(Runtime& rt, decltype(&cuDevicePrimaryCtxRelease) real, CUdevice device) {
  const Lock lock(rt.context_mutex);
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (gpu) rt.loan_cache.ReleasePointers(*gpu);
  const CUresult result = real(device);
  if (gpu) EndPrimaryIfOver(rt, *gpu);
  return result;
}

// A green context keeps a reference to the primary one, and would make it without a loan.
CUresult CreateGreenContext(Runtime& rt, decltype(&cuGreenCtxCreate) real, CUgreenCtx* green,
                            CUdevResourceDesc resources, CUdevice device, unsigned flags) {
  CUcontext primary = nullptr;
  CUresult result = RetainPrimary(rt, rt.driver.cuDevicePrimaryCtxRetain, &primary, device);
  if (result != CUDA_SUCCESS) return result;
  result = rt.lender.LendByGuess(
      rt.GpuOf(device).value_or(0), 0, [&] { return real(green, resources, device, flags); },
      [&] { rt.driver.cuGreenCtxDestroy(*green); });
  EndPrimary(rt, rt.driver.cuDevicePrimaryCtxRelease_v2, device);
  return result;
}

CUresult DestroyGreenContext(Runtime& rt, decltype(&cuGreenCtxDestroy) real, CUgreenCtx green) {
  const Lock lock(rt.context_mutex);
  for (size_t gpu = 0; gpu < rt.gpus.size(); ++gpu) rt.loan_cache.ReleasePointers(gpu);
  const CUresult result = real(green);
  rt.used_code.Clear();
  for (size_t gpu = 0; gpu < rt.gpus.size(); ++gpu) EndPrimaryIfOver(rt, gpu);
  return result;
}

CUresult CreateContextWith(Runtime& rt, const CUcontext* context, CUdevice device,
                           const Lender::Call& create) {
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  if (context == nullptr) return create();
  const Lock lock(rt.context_mutex);
  const CUresult result = rt.lender.LendByGuess(
      *gpu, kContextGuess, create, [&] { rt.driver.cuCtxDestroy_v2(*context); }, 1);
  if (result == CUDA_SUCCESS) rt.BeginContext(*context, *gpu);
  return result;
}

CUresult DestroyContext(Runtime& rt, decltype(&cuCtxDestroy) real, CUcontext context) {
  const Lock lock(rt.context_mutex);
  if (const std::optional<size_t> gpu = rt.GpuOf(context)) rt.loan_cache.ReleasePointers(*gpu);
  const CUresult result = real(context);
  if (result != CUDA_SUCCESS) return result;
  rt.attachments.erase(context);
  rt.EndContext(context);
  return result;
}

CUresult AttachContext(Runtime& rt, decltype(&cuCtxAttach) real, CUcontext* context,
                       unsigned flags) {
  const Lock lock(rt.context_mutex);
  const CUresult result = real(context, flags);
  if (result == CUDA_SUCCESS) rt.attachments.insert(*context);
  return result;
}

// The last detachment destroys a context. PyCUDA ends its contexts in this way.
CUresult DetachContext(Runtime& rt, decltype(&cuCtxDetach) real, CUcontext context) {
  Lock lock(rt.context_mutex);
  const std::optional<size_t> gpu = rt.GpuOf(context);
  if (!gpu || rt.gpus[*gpu].primary == context) return real(context);
  if (const auto at = rt.attachments.find(context); at != rt.attachments.end()) {
    const CUresult result = real(context);
    if (result == CUDA_SUCCESS) rt.attachments.erase(at);
    return result;
  }
  lock.unlock();
  return DestroyContext(rt, real, context);
}

CUresult SetLimit(Runtime& rt, decltype(&cuCtxSetLimit) real, CUlimit limit, size_t value) {
  auto set = [&] { return real(limit, value); };
  size_t before = 0;
  if (rt.driver.cuCtxGetLimit(&before, limit) != CUDA_SUCCESS || value <= before) {
    return LendHere(rt, 0, set);
  }
  const bool stack = limit == CU_LIMIT_STACK_SIZE && Clamped(value) <= kLargestStack;
  return LendHere(rt, stack ? SizeOfStacks(rt, Clamped(value)) : 0, set,
                  [&] { real(limit, before); });
}

CUresult EnablePeer(Runtime& rt, decltype(&cuCtxEnablePeerAccess) real, CUcontext peer,
                    unsigned flags) {
  CUresult result = RetryIfFull(rt, real, peer, flags);
  const std::optional<size_t> owner = rt.GpuOf(peer);
  const std::optional<size_t> reader = rt.CurrentGpu();
  if (result != CUDA_SUCCESS || !owner || !reader) return result;
  result = rt.peers.Add({CurrentContext(rt), peer, *reader, *owner});
  if (result != CUDA_SUCCESS) rt.driver.cuCtxDisablePeerAccess(peer);
  return result;
}

CUresult DisablePeer(Runtime& rt, decltype(&cuCtxDisablePeerAccess) real, CUcontext peer) {
  const CUresult result = real(peer);
  if (result != CUDA_SUCCESS) return result;
  CUcontext reader = CurrentContext(rt);
  return rt.peers.RemoveIf(
      [&](const Peers::Link& link) { return link.reader == reader && link.owner == peer; });
}

CUresult TotalMem(Runtime& rt, decltype(&cuDeviceTotalMem_v2) real, size_t* total,
                  CUdevice device) {
  return ShowSliceSize(rt, real, total, device);
}

CUresult MemGetInfo(Runtime& rt, decltype(&cuMemGetInfo_v2) real, size_t* free, size_t* total) {
  CUresult result = real(free, total);
  if (result != CUDA_SUCCESS) return result;
  rt.pools.MakeFiguresExact();
  rt.exports.RefreshIfAwaited();
  UsageMeter::Usage usage;
  if (const std::optional<size_t> gpu = rt.CurrentGpu()) {
    // Memory that the driver has taken unasked shows in its own figure before the agent knows.
    const bool changed = free != nullptr && rt.gpus[*gpu].card_free.exchange(*free) != *free;
    result = changed ? rt.Measure(*gpu, usage) : rt.Query(*gpu, usage);
  }
  if (free != nullptr) *free = usage.size - usage.used;
  if (total != nullptr) *total = usage.size;
  return result;
}

CUresult TotalMem32(Runtime& rt, decltype(&cuDeviceTotalMem) real, unsigned* total,
                    CUdevice device) {
  return ShowSliceSize(rt, real, total, device);
}

CUresult MemGetInfo32(Runtime& rt, decltype(&cuMemGetInfo) real, unsigned* free, unsigned* total) {
  CUresult result = real(free, total);
  if (result != CUDA_SUCCESS) return result;
  UsageMeter::Usage usage;
  if (const std::optional<size_t> gpu = rt.CurrentGpu()) result = rt.Measure(*gpu, usage);
  if (free != nullptr) *free = std::min<Bytes>(usage.size - usage.used, UINT_MAX);
  if (total != nullptr) *total = std::min<Bytes>(usage.size, UINT_MAX);
  return result;
}

}  // namespace gpuslice::shim
