#pragma once

// What the hooks in hook_table.h do. `real` is the driver's function behind the hook. A handler
// leaves what isn't the slice's business, bad arguments included, to the driver.

#include <tuple>

#include "client/shim/runtime/runtime.h"

namespace gpuslice::shim {

// Which stream the null stream stands for.
enum DefaultStream { kLegacyStream, kThreadStream };

template <DefaultStream kDefault>
CUstream Explicit(CUstream stream) {
  return stream == nullptr && kDefault == kThreadStream ? CU_STREAM_PER_THREAD : stream;
}

// The same, and never null.
template <DefaultStream kDefault>
CUstream Named(CUstream stream) {
  if (stream != nullptr) return stream;
  return kDefault == kThreadStream ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

// Returns `size` as Bytes, where anything absurd stays too large for any slice.
inline Bytes Clamped(size_t size) { return static_cast<Bytes>(std::min<size_t>(size, kMaxBytes)); }

template <typename Real, typename... Arguments>
CUresult RetryIfFull(Runtime& rt, Real real, Arguments... arguments);

// contexts.cc

CUresult RetainPrimary(Runtime& rt, decltype(&cuDevicePrimaryCtxRetain) real, CUcontext* context,
                       CUdevice device);
CUresult EndPrimary(Runtime& rt, decltype(&cuDevicePrimaryCtxRelease) real, CUdevice device);
CUresult CreateContextWith(Runtime& rt, const CUcontext* context, CUdevice device,
                           const Lender::Call& create);
CUresult DestroyContext(Runtime& rt, decltype(&cuCtxDestroy) real, CUcontext context);
CUresult AttachContext(Runtime& rt, decltype(&cuCtxAttach) real, CUcontext* context,
                       unsigned flags);
CUresult DetachContext(Runtime& rt, decltype(&cuCtxDetach) real, CUcontext context);
CUresult CreateGreenContext(Runtime& rt, decltype(&cuGreenCtxCreate) real, CUgreenCtx* green,
                            CUdevResourceDesc resources, CUdevice device, unsigned flags);
CUresult DestroyGreenContext(Runtime& rt, decltype(&cuGreenCtxDestroy) real, CUgreenCtx green);
CUresult SetLimit(Runtime& rt, decltype(&cuCtxSetLimit) real, CUlimit limit, size_t value);
CUresult EnablePeer(Runtime& rt, decltype(&cuCtxEnablePeerAccess) real, CUcontext peer,
                    unsigned flags);
CUresult DisablePeer(Runtime& rt, decltype(&cuCtxDisablePeerAccess) real, CUcontext peer);
CUresult TotalMem(Runtime& rt, decltype(&cuDeviceTotalMem_v2) real, size_t* total, CUdevice device);
CUresult MemGetInfo(Runtime& rt, decltype(&cuMemGetInfo_v2) real, size_t* free, size_t* total);
CUresult TotalMem32(Runtime& rt, decltype(&cuDeviceTotalMem) real, unsigned* total,
                    CUdevice device);
CUresult MemGetInfo32(Runtime& rt, decltype(&cuMemGetInfo) real, unsigned* free, unsigned* total);

// The device is the last argument of every version.
template <typename Real, typename... Rest>
CUresult CreateContext(Runtime& rt, Real real, CUcontext* context, Rest... rest) {
  const CUdevice device = std::get<sizeof...(Rest) - 1>(std::tuple(rest...));
  return CreateContextWith(rt, context, device, [&] { return real(context, rest...); });
}

// allocations.cc

CUresult MemAlloc(Runtime& rt, decltype(&cuMemAlloc_v2) real, CUdeviceptr* address, size_t size);
CUresult MemAllocPitch(Runtime& rt, decltype(&cuMemAllocPitch_v2) real, CUdeviceptr* address,
                       size_t* pitch, size_t width, size_t height, unsigned element_size);
CUresult MemAllocManaged(Runtime& rt, decltype(&cuMemAllocManaged) real, CUdeviceptr* address,
                         size_t size, unsigned flags);
CUresult MemFree(Runtime& rt, decltype(&cuMemFree_v2) real, CUdeviceptr address);
// Runs `free` on a pointer of the driver's, and ends its charge if it has one. With `may_cache` it
// may instead wait as cuMemFree does, and keep the memory.
CUresult FreeLent(Runtime& rt, CUdeviceptr address, const Lender::Call& free,
                  bool may_cache = false);
// Runs `pin`, which pins `size` of host memory at `*pointer`.
CUresult Pin(Runtime& rt, void* const* pointer, size_t size, const Lender::Call& pin);

template <typename Real, typename... Rest>
CUresult AllocHost(Runtime& rt, Real real, void** pointer, size_t size, Rest... rest) {
  return Pin(rt, pointer, size, [&] { return real(pointer, size, rest...); });
}

template <typename Real>
CUresult RegisterHost(Runtime& rt, Real real, void* pointer, size_t size, unsigned flags) {
  return Pin(rt, &pointer, size, [&] { return real(pointer, size, flags); });
}

template <typename Real>
CUresult Unpin(Runtime& rt, Real real, void* pointer) {
  return FreeLent(rt, reinterpret_cast<CUdeviceptr>(pointer), [&] { return real(pointer); });
}

// pointers.cc

CUresult GetAddressRange(Runtime& rt, decltype(&cuMemGetAddressRange_v2) real, CUdeviceptr* base,
                         size_t* size, CUdeviceptr address);
CUresult GetPointerAttribute(Runtime& rt, decltype(&cuPointerGetAttribute) real, void* value,
                             CUpointer_attribute attribute, CUdeviceptr address);
CUresult GetPointerAttributes(Runtime& rt, decltype(&cuPointerGetAttributes) real, unsigned count,
                              CUpointer_attribute* attributes, void** values, CUdeviceptr address);
CUresult SetPointerAttribute(Runtime& rt, decltype(&cuPointerSetAttribute) real, const void* value,
                             CUpointer_attribute attribute, CUdeviceptr address);
CUresult GetAccess(Runtime& rt, decltype(&cuMemGetAccess) real, unsigned long long* flags,
                   const CUmemLocation* location, CUdeviceptr address);

// ipc.cc

CUresult GetIpcHandle(Runtime& rt, decltype(&cuIpcGetMemHandle) real, CUipcMemHandle* handle,
                      CUdeviceptr address);
CUresult OpenIpcHandle(Runtime& rt, decltype(&cuIpcOpenMemHandle) real, CUdeviceptr* address,
                       CUipcMemHandle handle, unsigned flags);
CUresult CloseIpcHandle(Runtime& rt, decltype(&cuIpcCloseMemHandle) real, CUdeviceptr address);

// vmm.cc

CUresult MemCreate(Runtime& rt, decltype(&cuMemCreate) real, CUmemGenericAllocationHandle* handle,
                   size_t size, const CUmemAllocationProp* properties, unsigned long long flags);
CUresult MemRelease(Runtime& rt, decltype(&cuMemRelease) real, CUmemGenericAllocationHandle handle);
CUresult RetainHandle(Runtime& rt, decltype(&cuMemRetainAllocationHandle) real,
                      CUmemGenericAllocationHandle* handle, void* address);
CUresult MemMap(Runtime& rt, decltype(&cuMemMap) real, CUdeviceptr address, size_t size,
                size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult MemUnmap(Runtime& rt, decltype(&cuMemUnmap) real, CUdeviceptr address, size_t size);
CUresult MemSetAccess(Runtime& rt, decltype(&cuMemSetAccess) real, CUdeviceptr address, size_t size,
                      const CUmemAccessDesc* access, size_t count);
CUresult MapArrays(Runtime& rt, decltype(&cuMemMapArrayAsync) real, CUarrayMapInfo* operations,
                   unsigned count, CUstream stream);
CUresult PoolSetAccess(Runtime& rt, decltype(&cuMemPoolSetAccess) real, CUmemoryPool pool,
                       const CUmemAccessDesc* access, size_t count);

// A multicast object holds what is bound to it. The versions differ in their first arguments.
template <size_t kHandle, typename Real, typename... Arguments>
CUresult BindHandle(Runtime& rt, Real real, Arguments... arguments) {
  rt.handles.NeverReuse(std::get<kHandle>(std::tuple(arguments...)));
  return RetryIfFull(rt, real, arguments...);
}

template <size_t kAddress, typename Real, typename... Arguments>
CUresult BindRange(Runtime& rt, Real real, Arguments... arguments) {
  const std::tuple all(arguments...);
  rt.handles.NeverReuse(Range{std::get<kAddress>(all), Clamped(std::get<kAddress + 1>(all))});
  return RetryIfFull(rt, real, arguments...);
}

// exports.cc

CUresult ExportHandle(Runtime& rt, decltype(&cuMemExportToShareableHandle) real, void* shareable,
                      CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                      unsigned long long flags);
CUresult ImportHandle(Runtime& rt, decltype(&cuMemImportFromShareableHandle) real,
                      CUmemGenericAllocationHandle* handle, void* shareable,
                      CUmemAllocationHandleType type);
CUresult ExportPool(Runtime& rt, decltype(&cuMemPoolExportToShareableHandle) real, void* shareable,
                    CUmemoryPool pool, CUmemAllocationHandleType type, unsigned long long flags);
CUresult ImportPool(Runtime& rt, decltype(&cuMemPoolImportFromShareableHandle) real,
                    CUmemoryPool* pool, void* shareable, CUmemAllocationHandleType type,
                    unsigned long long flags);
CUresult ExportRange(Runtime& rt, decltype(&cuMemGetHandleForAddressRange) real, void* handle,
                     CUdeviceptr address, size_t size, CUmemRangeHandleType type,
                     unsigned long long flags);

// streams.cc

CUresult PoolCreate(Runtime& rt, decltype(&cuMemPoolCreate) real, CUmemoryPool* pool,
                    const CUmemPoolProps* properties);
CUresult GetPool(Runtime& rt, decltype(&cuMemGetMemPool) real, CUmemoryPool* pool,
                 CUmemLocation* location, CUmemAllocationType type);
CUresult PoolDestroy(Runtime& rt, decltype(&cuMemPoolDestroy) real, CUmemoryPool pool);
// With no `pool`, the stream's device's current pool is used.
CUresult AllocInStream(Runtime& rt, const CUdeviceptr* address, size_t size,
                       std::optional<CUmemoryPool> pool, CUstream stream,
                       const Lender::Call& allocate);
CUresult FreeInStream(Runtime& rt, CUdeviceptr address, CUstream stream, const Lender::Call& free);
CUresult EndCapture(Runtime& rt, decltype(&cuStreamEndCapture) real, CUstream stream,
                    CUgraph* graph);

template <DefaultStream kDefault>
CUresult AllocAsync(Runtime& rt, decltype(&cuMemAllocAsync) real, CUdeviceptr* address, size_t size,
                    CUstream stream) {
  auto allocate = [&] { return real(address, size, stream); };
  return AllocInStream(rt, address, size, std::nullopt, Explicit<kDefault>(stream),
                       std::ref(allocate));
}

template <DefaultStream kDefault>
CUresult AllocFromPool(Runtime& rt, decltype(&cuMemAllocFromPoolAsync) real, CUdeviceptr* address,
                       size_t size, CUmemoryPool pool, CUstream stream) {
  auto allocate = [&] { return real(address, size, pool, stream); };
  return AllocInStream(rt, address, size, pool, Explicit<kDefault>(stream), std::ref(allocate));
}

template <DefaultStream kDefault>
CUresult FreeAsync(Runtime& rt, decltype(&cuMemFreeAsync) real, CUdeviceptr address,
                   CUstream stream) {
  auto free = [&] { return real(address, stream); };
  return FreeInStream(rt, address, Explicit<kDefault>(stream), std::ref(free));
}

// `kMethod` does all of the call.
template <auto kMethod, typename Real, typename... Arguments>
CUresult OnPools(Runtime& rt, Real /*real*/, Arguments... arguments) {
  return (rt.pools.*kMethod)(arguments...);
}

// This is when pools shrink, and a sibling may be waiting for that memory.
template <typename Real, typename... Arguments>
CUresult Synchronize(Runtime& rt, Real real, Arguments... arguments) {
  const CUresult result = real(arguments...);
  result == CUDA_SUCCESS ? rt.pools.Synchronized() : rt.gate.NoteFailure(result);
  return result;
}

template <DefaultStream kDefault>
CUresult SynchronizeStream(Runtime& rt, decltype(&cuStreamSynchronize) real, CUstream stream) {
  if (Gate::IsOn()) rt.gate.EndWork(Named<kDefault>(stream));
  return Synchronize(rt, real, stream);
}

template <typename Real, typename... Arguments>
CUresult SynchronizeContext(Runtime& rt, Real real, Arguments... arguments) {
  if (Gate::IsOn()) rt.gate.EndAllWork();
  return Synchronize(rt, real, arguments...);
}

inline CUresult DestroyStream(Runtime& rt, decltype(&cuStreamDestroy) real, CUstream stream) {
  rt.gate.Forget(stream);
  return real(stream);
}

template <typename Real, typename... Arguments>
CUresult BeginCapture(Runtime& rt, Real real, Arguments... arguments) {
  rt.captures.Begin();
  const CUresult result = real(arguments...);
  if (result != CUDA_SUCCESS) rt.captures.End();
  return result;
}

// objects.cc: what the driver allocates for, at a size that only it knows.

CUresult CreateArray(Runtime& rt, decltype(&cuArrayCreate_v2) real, CUarray* array,
                     const CUDA_ARRAY_DESCRIPTOR* shape);
CUresult CreateArray3D(Runtime& rt, decltype(&cuArray3DCreate_v2) real, CUarray* array,
                       const CUDA_ARRAY3D_DESCRIPTOR* shape);
CUresult CreateMipmap(Runtime& rt, decltype(&cuMipmappedArrayCreate) real, CUmipmappedArray* array,
                      const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels);
// Lender::LendByGuess, on the GPU of this thread's context.
CUresult LendHere(Runtime& rt, Bytes guess, const Lender::Call& call,
                  const Lender::Undo& undo = nullptr);

template <typename Real, typename... Rest>
CUresult LoadModule(Runtime& rt, Real real, CUmodule* module, Rest... rest) {
  return LendHere(
      rt, 0, [&] { return real(module, rest...); }, [&] { rt.driver.cuModuleUnload(*module); });
}

template <typename Real, typename Object>
CUresult FreesUnknown(Runtime& rt, Real real, Object object) {
  const CUresult result = real(object);
  for (size_t gpu = 0; result == CUDA_SUCCESS && gpu < rt.gpus.size(); ++gpu)
    rt.lender.Remeasure(gpu);
  return result;
}

// code.cc: what the driver takes unasked. The headroom serves it until it needs more.

// The driver keeps a stack of `each` bytes for every thread that the GPU can hold.
Bytes SizeOfStacks(const Runtime& rt, Bytes each);
// Repeats a call under a loan if its `failure` may be for want of memory.
CUresult RetryWithLoan(Runtime& rt, CUresult failure, const Lender::Call& call,
                       const Lender::Undo& undo = nullptr);
// Runs a call, and charges what it took. If that puts the slice over its size the call is undone,
// and fails. One that can't be undone succeeds, and the next is refused.
CUresult Measured(Runtime& rt, const Lender::Call& call, const Lender::Undo& undo = nullptr);
// The same, for a call that takes memory only at the first `use` of `code`.
CUresult MeasuredOnce(Runtime& rt, const void* code, UsedCode::Use use, const Lender::Call& call);
CUresult LaunchKernel(Runtime& rt, CUfunction function, const Lender::Call& launch);

template <typename Real, typename... Arguments>
CUresult RetryIfFull(Runtime& rt, Real real, Arguments... arguments) {
  const CUresult result = real(arguments...);
  if (result == CUDA_SUCCESS) [[likely]]
    return result;
  return RetryWithLoan(rt, result, [&] { return real(arguments...); });
}

// The argument at `kCode` is a kernel, a module or a library, which the call may load.
template <size_t kCode, typename Real, typename... Arguments>
CUresult Loads(Runtime& rt, Real real, Arguments... arguments) {
  return MeasuredOnce(rt, std::get<kCode>(std::tuple(arguments...)), UsedCode::Use::kLoad,
                      [&] { return real(arguments...); });
}

template <typename Real, typename... Arguments>
CUresult MayLoad(Runtime& rt, Real real, Arguments... arguments) {
  return Measured(rt, [&] { return real(arguments...); });
}

// `kDestroy` is the driver's function that undoes the call.
template <auto kDestroy, typename Real, typename Object, typename... Rest>
CUresult Creates(Runtime& rt, Real real, Object* object, Rest... rest) {
  return Measured(
      rt, [&] { return real(object, rest...); }, [&] { (rt.driver.*kDestroy)(*object); });
}

template <typename Real, typename Object>
CUresult Unloads(Runtime& rt, Real real, Object object) {
  rt.used_code.Clear();
  return FreesUnknown(rt, real, object);
}

// graphs.cc

void NoteGraphMemory(Runtime& rt, CUgraphExec executable, CUgraph graph);
// Has the driver take a graph's memory, under a loan, if it doesn't have it yet.
CUresult UploadGraphMemory(Runtime& rt, CUgraphExec executable, CUstream stream);
CUresult DestroyGraphExec(Runtime& rt, decltype(&cuGraphExecDestroy) real, CUgraphExec executable);
CUresult TrimGraphMemory(Runtime& rt, decltype(&cuDeviceGraphMemTrim) real, CUdevice device);

template <typename Real, typename... Rest>
CUresult Instantiate(Runtime& rt, Real real, CUgraphExec* executable, CUgraph graph, Rest... rest) {
  const CUresult result =
      Creates<&Driver::cuGraphExecDestroy>(rt, real, executable, graph, rest...);
  if (result == CUDA_SUCCESS) NoteGraphMemory(rt, *executable, graph);
  return result;
}

template <DefaultStream kDefault>
CUresult RunGraph(Runtime& rt, decltype(&cuGraphLaunch) real, CUgraphExec executable,
                  CUstream stream) {
  if (rt.has_graph_memory.load(std::memory_order_relaxed)) {
    const CUresult result = UploadGraphMemory(rt, executable, Explicit<kDefault>(stream));
    if (result != CUDA_SUCCESS) return result;
  }
  return rt.gate.SlowLaunch(Named<kDefault>(stream), /*long_running=*/true, [&] {
    return MeasuredOnce(rt, executable, UsedCode::Use::kLaunch,
                        [&] { return real(executable, stream); });
  });
}

// checkpoint.cc. These get no runtime, so as not to wait at the barrier that they close.

CUresult LockProcess(decltype(&cuCheckpointProcessLock) real, int pid,
                     CUcheckpointLockArgs* arguments);
CUresult UnlockProcess(decltype(&cuCheckpointProcessUnlock) real, int pid,
                       CUcheckpointUnlockArgs* arguments);

// named_buffers.cc

const void* NamedBuffers();

}  // namespace gpuslice::shim
