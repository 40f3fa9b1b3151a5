// Contexts, and what they cost: their own memory, stacks and modules.

#include <algorithm>
#include <cstring>

#include "sim/cuda/process.h"
#include "sim/install.h"
#include "sim/text.h"

namespace gpuslice::sim::cuda {
namespace {

constexpr Bytes kContextCost = 518_MiB;
constexpr Bytes kDefaultStack = 1_KiB;  // Per thread; part of kContextCost.
constexpr Bytes kMaxStack = 512_KiB;

// Has no destructor, so it can be used from other thread-local destructors.
struct ContextStack {
  CUcontext top() const { return depth == 0 ? nullptr : entries[depth - 1]; }
  void Push(CUcontext context) {
    Require(depth < entries.size(), CUDA_ERROR_OUT_OF_MEMORY);
    entries[depth++] = context;
  }

  std::array<CUcontext, 64> entries;
  size_t depth;
};
thread_local ContextStack current;

// A primary context's handle stays valid while the context isn't active.
bool IsPrimary(CUcontext context) {
  return std::ranges::any_of(Self().devices,
                             [&](const auto& device) { return device->primary == context; });
}

void CheckHandle(CUcontext context) {
  Require(Self().contexts.contains(context) || IsPrimary(context), CUDA_ERROR_INVALID_CONTEXT);
}

// Pools, graph memory and VMM handles belong to the process, and stay.
void EndContext(CUcontext context) {
  AwaitKernels(context);
  Process& self = Self();
  std::erase_if(self.regions, [&](const auto& entry) { return entry.second.context == context; });
  std::erase_if(self.streams, [&](const auto& entry) { return entry.second.context == context; });
  for (auto& [handle, other] : self.contexts) other.peers.erase(context);
  self.contexts.erase(context);
}

Bytes ModuleCost(const char* image) {
  if (std::strncmp(image, kModulePrefix.data(), kModulePrefix.size()) != 0) return 0;
  const Bytes cost = ParseNumber<Bytes>(image + kModulePrefix.size()).value_or(-1);
  Require(cost >= 0 && cost <= kMaxBytes, CUDA_ERROR_INVALID_IMAGE);
  return RoundUp(cost, kPage);
}

}  // namespace

Context::Context(CUcontext own_handle, CUdevice ordinal)
    : handle(own_handle),
      device(ordinal),
      base(WorkingDevice(device).account),
      stack(GetDevice(device).account),
      unannounced(GetDevice(device).account),
      limits{{CU_LIMIT_STACK_SIZE, kDefaultStack},
             {CU_LIMIT_PRINTF_FIFO_SIZE, 1_MiB},
             {CU_LIMIT_MALLOC_HEAP_SIZE, 8_MiB},
             {CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048},
             {CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64},
             {CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0}} {
  base.Resize(kContextCost);
  ++Self().record().contexts[GetDevice(device).gpu];
}

Context::~Context() { --Self().record().contexts[Self().devices[device]->gpu]; }

Context& GetContext(CUcontext context) {
  Require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  return Lookup(Self().contexts, context, CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

Context& CurrentContext() { return GetContext(current.top()); }

void GrowContext(int64_t bytes) {
  Charge& charge = CurrentContext().unannounced;
  Require(bytes >= -charge.bytes() && bytes <= kMaxBytes);
  charge.Resize(RoundUp(charge.bytes() + bytes, kPage));
}

void PrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  Device& device = GetDevice(ordinal);
  Require(context != nullptr);
  Self().contexts.try_emplace(device.primary, device.primary, ordinal);
  ++device.primary_references;
  *context = device.primary;
}

void PrimaryCtxRelease(CUdevice ordinal) {
  Device& device = GetDevice(ordinal);
  Require(device.primary_references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--device.primary_references == 0) EndContext(device.primary);
}

void PrimaryCtxReset(CUdevice device) { EndContext(GetDevice(device).primary); }

void PrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  Deref(active) = Self().contexts.contains(GetDevice(device).primary);
  Deref(flags) = 0;
}

void CtxCreate(CUcontext* context, CUctxCreateParams*, unsigned flags, CUdevice device) {
  Require(context != nullptr && (flags & ~CU_CTX_FLAGS_MASK) == 0);
  Require(current.depth < current.entries.size(), CUDA_ERROR_OUT_OF_MEMORY);
  const auto handle = NewHandle<CUcontext>();
  Self().contexts.try_emplace(handle, handle, device);
  current.Push(handle);
  *context = handle;
}

void CtxCreateV2(CUcontext* context, unsigned flags, CUdevice device) {
  CtxCreate(context, nullptr, flags, device);
}

void CtxCreateV3(CUcontext* context, CUexecAffinityParam*, int, unsigned flags, CUdevice device) {
  CtxCreate(context, nullptr, flags, device);
}

void CtxAttach(CUcontext* context, unsigned flags) {
  Require(context != nullptr && flags == 0);
  ++CurrentContext().attachments;
  *context = current.top();
}

void CtxDetach(CUcontext context) {
  Require(context == current.top(), CUDA_ERROR_INVALID_CONTEXT);
  if (GetContext(context).attachments == 0) return CtxDestroy(context);
  --GetContext(context).attachments;
}

void CtxDestroy(CUcontext context) {
  Require(context != nullptr);
  Require(Self().contexts.contains(context) && !IsPrimary(context), CUDA_ERROR_INVALID_CONTEXT);
  EndContext(context);
  if (current.top() == context) --current.depth;
}

void CtxPushCurrent(CUcontext context) {
  Require(context != nullptr);
  CheckHandle(context);
  current.Push(context);
}

void CtxPopCurrent(CUcontext* context) {
  Require(current.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (context != nullptr) *context = current.top();
  --current.depth;
}

void CtxSetCurrent(CUcontext context) {
  if (context != nullptr) CheckHandle(context);
  if (current.depth > 0) --current.depth;
  if (context != nullptr) current.Push(context);
}

void CtxGetCurrent(CUcontext* context) { Deref(context) = current.top(); }

void CtxGetDevice(CUdevice* device, CUcontext context) {
  Deref(device) = GetContext(context != nullptr ? context : current.top()).device;
}

void CtxGetDeviceV1(CUdevice* device) { CtxGetDevice(device, nullptr); }

void CtxSynchronize(CUcontext handle) {
  AwaitKernels(handle != nullptr ? handle : current.top());
  Context& context = GetContext(handle != nullptr ? handle : current.top());
  CheckNoCapture(context);
  FinishWork(context);
}

void CtxSynchronizeV1() { CtxSynchronize(nullptr); }

void CtxSetLimit(CUlimit limit, size_t value) {
  Context& context = CurrentContext();
  size_t& setting = Lookup(context.limits, limit, CUDA_ERROR_UNSUPPORTED_LIMIT);
  if (limit == CU_LIMIT_STACK_SIZE) {
    Require(value <= kMaxStack);
    value = RoundUp(value, 16);
    const Bytes extra = std::max<Bytes>(value, kDefaultStack) - kDefaultStack;
    context.stack.Resize(RoundUp(extra * kMultiprocessors * kThreadsPerMultiprocessor, kPage));
  }
  setting = value;
}

void CtxGetLimit(size_t* value, CUlimit limit) {
  Deref(value) = Lookup(CurrentContext().limits, limit, CUDA_ERROR_UNSUPPORTED_LIMIT);
}

void CtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  Context& context = CurrentContext();
  const CUdevice device = GetContext(peer).device;
  Require(flags == 0);
  Require(device != context.device && CanReach(context.device, device),
          CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  Require(context.peers.insert(peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

void CtxDisablePeerAccess(CUcontext peer) {
  Require(CurrentContext().peers.erase(GetContext(peer).handle) == 1,
          CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

void ModuleLoadData(CUmodule* module, const void* image) {
  Context& context = CurrentContext();
  Require(module != nullptr && image != nullptr);
  Charge charge(WorkingDevice(context.device).account);
  charge.Resize(ModuleCost(static_cast<const char*>(image)));
  *module = context.modules.emplace(NewHandle<CUmodule>(), std::move(charge)).first->first;
}

void ModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  ModuleLoadData(module, image);
}

void ModuleUnload(CUmodule module) {
  for (auto& [handle, context] : Self().contexts) {
    if (context.modules.erase(module) == 1) return;
  }
  throw Error{CUDA_ERROR_INVALID_HANDLE};
}

}  // namespace gpuslice::sim::cuda
