#include "client/shim/runtime/runtime.h"

#include <algorithm>
#include <thread>

#include "base/layout.h"
#include "client/shim/memory/pushed_context.h"
#include "client/shim/runtime/checkpoint_barrier.h"
#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {

const Driver& RealDriver() {
  static const Driver* const driver = [] {
    auto* loaded = new Driver;
    if (const std::string error = loaded->Load(layout::kRealCuda); !error.empty()) {
      Warn(error);
      *loaded = {};
    }
    return loaded;
  }();
  return *driver;
}

Runtime::Runtime(std::unique_ptr<Connection> opened)
    : driver(RealDriver()),
      connection(std::move(opened)),
      lender(*connection,
             [this](size_t gpu, Lender::Extent extent) { ReleaseCaches(gpu, extent); }),
      loan_cache(driver, *connection, lender),
      exports(*connection),
      views(driver, *connection),
      suspension(driver, *connection, views),
      pools(driver, *connection, lender, exports),
      handles(driver, exports, loan_cache),
      peers([this](const Peers::Link& link, bool allowed) {
        Arena* arena = gpus[link.owner_gpu].arena.get();
        const std::optional<CUdevice> reader = gpus[link.reader_gpu].device;
        return arena != nullptr && reader ? arena->heap().SetPeer(*reader, allowed) : CUDA_SUCCESS;
      }),
      used_code(driver),
      gpus(connection->gpu_uuids().size()) {
  int count = 0;
  driver.cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    if (driver.cuDeviceGet(&device, ordinal) != CUDA_SUCCESS) continue;
    const std::vector<std::string>& uuids = connection->gpu_uuids();
    const size_t gpu = std::ranges::find(uuids, driver.Uuid(device)) - uuids.begin();
    if (gpu == gpus.size()) continue;
    gpus[gpu].device = device;
    if (!connection->arena() || tool != Tool::kNone) continue;
    gpus[gpu].arena = std::make_unique<Arena>(driver, *connection, gpu, device);
    suspension.Add(gpus[gpu].arena->heap());
  }
}

void Runtime::RunBackgroundThread(const std::atomic<bool>& exiting) {
  while (true) {
    try {
      std::vector<wire::Order> orders = connection->AwaitOrders(std::chrono::milliseconds(100));
      if (exiting) return;
      orders.erase(std::unique(orders.begin(), orders.end()), orders.end());
      for (const wire::Order order : orders) HandleOrder(order);
      suspension.Unless([&] { captures.Unless([&] { Refresh(); }); });
    } catch (const std::bad_alloc&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

void Runtime::RunAnsweringThread(const std::atomic<bool>& exiting) {
  const ComputeLink& link = connection->compute();
  while (true) {
    const uint32_t question = link.AwaitQuestion();
    CheckpointBarrier::Wait();
    try {
      const Lock lock(context_mutex);
      if (exiting) return;
      if (captures.Unless([&] { gate.ReportEnds(); })) {
        link.Answer(question);
        continue;
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it tries again.
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void Runtime::HandleOrder(wire::Order order) {
  wire::Gauges& gauges = connection->meter().gauges();
  if (order == wire::Order::kSuspend || order == wire::Order::kResume) {
    wire::StoreWord(gauges.order_result,
                    order == wire::Order::kSuspend ? Suspend({}) : suspension.Resume());
    wire::StoreWord(gauges.orders, gauges.orders + 1);
    return;
  }
  suspension.Unless([&] {
    const bool over_limit = order == wire::Order::kOverLimit;
    for (size_t gpu = 0; gpu < gpus.size(); ++gpu)
      ReleaseCaches(gpu, over_limit ? Lender::Extent::kAll : Lender::Extent::kShortfall);
    if (over_limit && has_graph_memory) captures.Unless([&] { TrimGraphs(); });
    wire::StoreWord(gauges.recalls, gauges.recalls + 1);
  });
}

CUresult Runtime::Suspend(const CUcheckpointLockArgs& arguments) {
  suspension.Unless([&] {
    for (size_t gpu = 0; gpu < gpus.size(); ++gpu) ReleaseCaches(gpu, Lender::Extent::kAll);
  });
  return suspension.Suspend(arguments);
}

void Runtime::Refresh() {
  pools.Refresh();
  exports.RefreshIfAwaited();
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) loan_cache.RepayCredit(gpu);
}

void Runtime::TrimGraphs() {
  ForgetUploads();
  for (const Gpu& gpu : gpus) {
    if (gpu.device) driver.cuDeviceGraphMemTrim(*gpu.device);
  }
}

void Runtime::ForgetUploads() {
  for (auto [executable, memory] :
       graphs.TakeIf([](const GraphMemory& each) { return each.uploaded; })) {
    memory.uploaded = false;
    graphs.Set(executable, memory);
  }
}

void Runtime::ReleaseCaches(size_t gpu, Lender::Extent extent) {
  // The agent updates the shortfall as memory comes back. A little more saves the next recall.
  auto wanted = [&]() -> Bytes {
    const std::optional<Bytes> shortfall = connection->meter().Shortfall(gpu);
    if (extent == Lender::Extent::kAll || !shortfall) return kMaxBytes;
    return *shortfall > 0 ? *shortfall + Spares::kWholeChunk : 0;
  };
  const RelaxedCapture relaxed(driver);
  const UsageMeter::Returning returning(connection->meter());
  // Chunks go first, since the agent can hand them on without the driver clearing them.
  if (gpus[gpu].arena != nullptr && wanted() > 0) gpus[gpu].arena->Release(wanted());
  if (wanted() > 0) exports.Refresh();
  pools.Release(gpu, wanted());
  loan_cache.Release(gpu, wanted());
}

std::optional<size_t> Runtime::GpuOf(CUdevice device) const {
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    if (gpus[gpu].device == device) return gpu;
  }
  return std::nullopt;
}

std::optional<size_t> Runtime::GpuOf(CUcontext context) {
  for (size_t gpu = 0; context != nullptr && gpu < gpus.size(); ++gpu) {
    if (gpus[gpu].primary == context) return gpu;
  }
  return contexts.Get(context);
}

std::optional<size_t> Runtime::CurrentGpu() const {
  // With no context the second call would fail, and tools report that as the program's error.
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (driver.cuCtxGetCurrent(&context) != CUDA_SUCCESS || context == nullptr) return std::nullopt;
  return driver.cuCtxGetDevice(&device) == CUDA_SUCCESS ? GpuOf(device) : std::nullopt;
}

std::optional<size_t> Runtime::GpuOf(CUstream stream) const {
  if (gpus.size() == 1) return gpus[0].device ? std::optional<size_t>(0) : std::nullopt;
  CUcontext context = nullptr;
  if (driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) return std::nullopt;
  const PushedContext pushed(driver, context);
  return pushed ? CurrentGpu() : std::nullopt;
}

std::optional<Allocation> Runtime::FindInArenas(CUdeviceptr address) {
  for (const Gpu& gpu : gpus) {
    if (gpu.arena == nullptr) continue;
    if (std::optional<Allocation> found = gpu.arena->Find(address)) return found;
  }
  return std::nullopt;
}

std::optional<Allocation> Runtime::Find(CUdeviceptr address) {
  const std::optional<Allocation> found = FindInArenas(address);
  return found ? found : views.Find(address);
}

bool Runtime::InArenas(CUdeviceptr address) {
  return std::ranges::any_of(gpus, [&](const Gpu& gpu) {
    return gpu.arena != nullptr && gpu.arena->heap().Contains(address);
  });
}

CUresult Runtime::WaitBeforeFree(CUcontext context) {
  CUcontext current = nullptr;
  CUresult result = driver.cuCtxGetCurrent(&current);
  if (result == CUDA_SUCCESS && current != context) result = driver.cuCtxPushCurrent_v2(context);
  if (result != CUDA_SUCCESS) return result;

  if (!captures.Unless([&] { result = driver.cuCtxSynchronize(); })) {
    // Only cuMemFree itself waits without touching the capture, so free something of the driver's.
    CUdeviceptr token = 0;
    auto allocate = [&] { return driver.cuMemAlloc_v2(&token, 1); };
    result = allocate();
    if (const std::optional<size_t> gpu = CurrentGpu(); gpu && result == CUDA_ERROR_OUT_OF_MEMORY) {
      result = lender.LendByGuess(*gpu, kPage, allocate);
    }
    if (result == CUDA_SUCCESS) result = driver.cuMemFree_v2(token);
  }
  if (current != context) driver.cuCtxPopCurrent_v2(&current);
  return result;
}

CUresult Runtime::Query(size_t gpu, UsageMeter::Usage& usage) {
  if (const std::optional<UsageMeter::Usage> shown = connection->meter().ReadUsage(gpu)) {
    usage = *shown;
    return CUDA_SUCCESS;
  }
  return Measure(gpu, usage);
}

CUresult Runtime::Measure(size_t gpu, UsageMeter::Usage& usage) {
  const std::optional<Answer> answer =
      connection->Ask({.head = {.op = wire::Op::kQuery, .gpu = static_cast<uint8_t>(gpu)}});
  if (answer) usage = {answer->head.bytes, answer->head.used};
  return ResultOf(answer);
}

void Runtime::BeginContext(CUcontext context, size_t gpu) {
  contexts.Set(context, gpu);
  // NVIDIA's tools replay kernels, and would take the gates for the program's own calls.
  if (tool == Tool::kNone) gate.AddContext(context, gpu);
  used_code.Clear();  // A kernel that is sure in one context isn't in this one.
}

void Runtime::EndContext(CUcontext context) {
  const std::optional<size_t> gpu = contexts.Take(context);
  if (!gpu) return;
  peers.RemoveIf(
      [&](const Peers::Link& link) { return link.reader == context || link.owner == context; });
  gate.RemoveContext(context);
  views.CloseAllOf(context);
  loan_cache.ReleasePointers(*gpu);
  if (gpus[*gpu].arena != nullptr) gpus[*gpu].arena->FreeAllOf(context);
  for (LentPointer& pointer : lent.TakeAllOf(context)) exports.Release(std::move(pointer.charge));
  used_code.Clear();
  connection->Settle(*gpu, {.contexts = -1});
}

}  // namespace gpuslice::shim
