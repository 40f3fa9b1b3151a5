// Contexts, and the device as the program sees it.

#include "client/shim/handlers.h"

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

// The driver keeps a stack for every thread that the GPU can hold.
Bytes GuessStacks(const Runtime& rt, size_t each) {
  CUdevice device = 0;
  if (Clamped(each) > kLargestStack || rt.driver.cuCtxGetDevice(&device) != CUDA_SUCCESS) return 0;
  Bytes size = Clamped(each);
  for (const CUdevice_attribute factor : {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                          CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR}) {
    int count = 0;
    rt.driver.cuDeviceGetAttribute(&count, factor, device);
    size *= count;
  }
  return size;
}

CUcontext CurrentContext(const Runtime& rt) {
  CUcontext context = nullptr;
  rt.driver.cuCtxGetCurrent(&context);
  return context;
}

}  // namespace

CUresult RetainPrimary(Runtime& rt, decltype(&cuDevicePrimaryCtxRetain) real, CUcontext* context,
                       CUdevice device) {
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  const std::lock_guard lock(rt.context_mutex);
  std::atomic<CUcontext>& primary = rt.gpus[*gpu].primary;
  if (primary != nullptr && PrimaryHasEnded(rt, device)) rt.EndContext(primary.exchange(nullptr));
  if (primary != nullptr || context == nullptr) return real(context, device);
  const CUresult result = rt.lender.LendByGuess(
      *gpu, kContextGuess, [&] { return real(context, device); },
      [&] { rt.driver.cuDevicePrimaryCtxRelease_v2(device); }, 1);
  if (result == CUDA_SUCCESS) rt.contexts.Set(primary = *context, *gpu);
  return result;
}

CUresult EndPrimary(Runtime& rt, decltype(&cuDevicePrimaryCtxRelease) real, CUdevice device) {
  const std::lock_guard lock(rt.context_mutex);
  const CUresult result = real(device);
  if (const std::optional<size_t> gpu = rt.GpuOf(device);
      gpu && result == CUDA_SUCCESS && PrimaryHasEnded(rt, device)) {
    rt.EndContext(rt.gpus[*gpu].primary.exchange(nullptr));
  }
  return result;
}

CUresult CreateContextWith(Runtime& rt, const CUcontext* context, CUdevice device,
                           const Lender::Call& create) {
  const std::optional<size_t> gpu = rt.GpuOf(device);
  if (!gpu) return CUDA_ERROR_INVALID_DEVICE;
  if (context == nullptr) return create();
  const std::lock_guard lock(rt.context_mutex);
  const CUresult result = rt.lender.LendByGuess(
      *gpu, kContextGuess, create, [&] { rt.driver.cuCtxDestroy_v2(*context); }, 1);
  if (result == CUDA_SUCCESS) rt.contexts.Set(*context, *gpu);
  return result;
}

CUresult DestroyContext(Runtime& rt, decltype(&cuCtxDestroy) real, CUcontext context) {
  const std::lock_guard lock(rt.context_mutex);
  const CUresult result = real(context);
  if (result == CUDA_SUCCESS) rt.EndContext(context);
  return result;
}

CUresult SetLimit(Runtime& rt, decltype(&cuCtxSetLimit) real, CUlimit limit, size_t value) {
  auto set = [&] { return real(limit, value); };
  size_t before = 0;
  if (rt.driver.cuCtxGetLimit(&before, limit) != CUDA_SUCCESS || value <= before) {
    return LendHere(rt, 0, set);
  }
  const Bytes guess = limit == CU_LIMIT_STACK_SIZE ? GuessStacks(rt, value) : 0;
  return LendHere(rt, guess, set, [&] { real(limit, before); });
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
  CUresult result = real(total, device);
  if (result != CUDA_SUCCESS) return result;
  Bytes size = 0;
  Bytes used = 0;
  if (const std::optional<size_t> gpu = rt.GpuOf(device)) result = rt.Query(*gpu, size, used);
  *total = size;
  return result;
}

CUresult MemGetInfo(Runtime& rt, decltype(&cuMemGetInfo_v2) real, size_t* free, size_t* total) {
  CUresult result = real(free, total);
  if (result != CUDA_SUCCESS) return result;
  Bytes size = 0;
  Bytes used = 0;
  if (const std::optional<size_t> gpu = rt.CurrentGpu()) result = rt.Query(*gpu, size, used);
  if (free != nullptr) *free = size - used;
  if (total != nullptr) *total = size;
  return result;
}

}  // namespace gpuslice::shim
