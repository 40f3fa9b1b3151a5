// Legacy IPC for arena pointers. A handle names an export that the agent keeps for the pod.

#include <bit>
#include <cstring>

#include "client/shim/hooks/handlers.h"

namespace gpuslice::shim {
namespace {

// Shims of different releases may meet in one pod, so this layout is fixed.
struct IpcHandle {
  char magic[8] = {'g', 'p', 'u', 's', 'l', 'i', 'c', '1'};
  uint64_t token = 0;
  uint64_t process = 0;
  Bytes offset = 0;  // Into the export's first chunk.
  Bytes size = 0;
  char unused[24] = {};
};
static_assert(sizeof(IpcHandle) == sizeof(CUipcMemHandle));

CUresult Import(Runtime& rt, const IpcHandle& handle, CUcontext context, CUdevice reader,
                CUdeviceptr& address) {
  std::optional<Answer> answer =
      rt.connection->Ask({.head = {.op = wire::Op::kImport, .token = handle.token}});
  if (ResultOf(answer) != CUDA_SUCCESS) return ResultOf(answer);
  const size_t gpu = answer->head.gpu;
  Grant grant(*rt.connection, gpu, *std::move(answer));
  const std::optional<CUdevice> owner = rt.gpus.at(gpu).device;
  if (!owner) return CUDA_ERROR_INVALID_DEVICE;
  std::vector<CUdevice> devices = {*owner};
  if (reader != *owner) {
    int reachable = 0;
    rt.driver.cuDeviceCanAccessPeer(&reachable, reader, *owner);
    if (reachable == 0) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    devices.push_back(reader);
  }
  View view{.allocation = {.size = handle.size,
                           .context = context,
                           .ipc_token = handle.token,
                           .gpu = gpu,
                           .imported = true}};
  return rt.views.Add(std::move(view), grant, handle.offset, devices,
                      CU_MEM_ACCESS_FLAGS_PROT_READWRITE, address);
}

}  // namespace

CUresult GetIpcHandle(Runtime& rt, decltype(&cuIpcGetMemHandle) real, CUipcMemHandle* out,
                      CUdeviceptr address) {
  const std::optional<Allocation> allocation = rt.FindInArenas(address);
  if (rt.loan_cache.HasAddress(address)) return CUDA_ERROR_INVALID_VALUE;
  rt.lent.NeverReuse(address);
  if (!allocation || out == nullptr) return real(out, address);
  Arena& arena = *rt.gpus[allocation->gpu].arena;
  IpcHandle handle{.process = rt.connection->token(), .size = allocation->size};
  arena.Update(address, [&](Allocation& exported) {
    if (exported.ipc_token == 0) exported.ipc_token = RandomToken();
    exported.shared = true;
    handle.token = exported.ipc_token;
  });
  std::vector<wire::Entry> chunks =
      arena.heap().ChunksOf({allocation->address, allocation->size}, handle.offset);
  if (chunks.size() > wire::kMaxEntries) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result =
      ResultOf(rt.connection->Ask({.head = {.op = wire::Op::kExport,
                                            .gpu = static_cast<uint8_t>(allocation->gpu),
                                            .token = handle.token},
                                   .entries = std::move(chunks)}));
  if (result == CUDA_SUCCESS) *out = std::bit_cast<CUipcMemHandle>(handle);
  return result;
}

CUresult OpenIpcHandle(Runtime& rt, decltype(&cuIpcOpenMemHandle) real, CUdeviceptr* address,
                       CUipcMemHandle in, unsigned flags) {
  const auto handle = std::bit_cast<IpcHandle>(in);
  if (std::memcmp(handle.magic, IpcHandle().magic, sizeof(handle.magic)) != 0)
    return RetryIfFull(rt, real, address, in, flags);
  if (address == nullptr || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
    return CUDA_ERROR_INVALID_VALUE;
  CUcontext context = nullptr;
  const bool known = rt.driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS;
  const std::optional<size_t> gpu = known ? rt.CurrentGpu() : std::nullopt;
  // The driver refuses a process its own handles in the same way.
  if (!gpu || handle.process == rt.connection->token()) return CUDA_ERROR_INVALID_CONTEXT;
  if (const CUdeviceptr open = rt.views.Reopen(handle.token, context)) {
    *address = open;
    return CUDA_SUCCESS;
  }
  return rt.lender.MapWithRetries(
      *gpu, [&](uint32_t) { return Import(rt, handle, context, *rt.gpus[*gpu].device, *address); });
}

CUresult CloseIpcHandle(Runtime& rt, decltype(&cuIpcCloseMemHandle) real, CUdeviceptr address) {
  const std::optional<Allocation> view = rt.views.Find(address);
  if (!view) return rt.InArenas(address) ? CUDA_ERROR_INVALID_VALUE : real(address);
  if (view->address != address || view->ipc_token == 0) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = rt.WaitBeforeFree(view->context);
  if (result != CUDA_SUCCESS) return result;
  return rt.views.Close(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace gpuslice::shim
