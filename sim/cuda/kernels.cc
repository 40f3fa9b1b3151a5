// Kernels that only take time, and the stream operations that wait for host memory or write to it.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <span>

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

using WallClock = std::chrono::system_clock;

// When each GPU will have finished the kernels that it has been given, by any process.
std::atomic<WallClock::time_point>& BusyUntil(int gpu) {
  static auto* const times = [] {
    constexpr size_t kSize = kMaxGpus * sizeof(WallClock::time_point);
    const UniqueFd file(openat(Self().machine.dir(), "clock", O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    fchmod(file.get(), 0666);
    if (ftruncate(file.get(), kSize) != 0) ThrowErrno("make the GPUs' clock");
    void* mapped = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped == MAP_FAILED) ThrowErrno("map the GPUs' clock");
    return static_cast<std::atomic<WallClock::time_point>*>(mapped);
  }();
  return times[gpu];
}

}  // namespace

std::shared_ptr<StreamQueue> QueueOf(CUstream stream) {
  std::shared_ptr<StreamQueue>& queue = ContextOf(stream).queues[Resolved(stream)];
  if (queue == nullptr) queue = std::make_shared<StreamQueue>();
  return queue;
}

void RunKernel(CUstream stream, std::chrono::microseconds length) {
  auto& busy_until = BusyUntil(WorkingDevice(ContextOf(stream).device).gpu);
  const std::shared_ptr<StreamQueue> queue = QueueOf(stream);
  if (queue->size() > StreamQueue::kCapacity) Unlocked([&] { queue->AwaitRoom(); });
  // Processes get one kernel each in turn, much as the driver gives each an equal time slice.
  queue->Push([&busy_until, length] {
    WallClock::time_point before = busy_until;
    WallClock::time_point end;
    do {
      end = std::max(before, WallClock::now()) + length;
    } while (!busy_until.compare_exchange_weak(before, end));
    std::this_thread::sleep_until(end);
  });
}

void AwaitKernels(CUcontext context, std::optional<CUstream> stream) {
  const auto found = Self().contexts.find(context);
  if (found == Self().contexts.end()) return;
  for (const auto& entry : std::map(found->second.queues)) {
    if ((!stream || entry.first == *stream) && entry.second->size() > 0)
      Unlocked([&] { entry.second->AwaitIdle(); });
  }
}

void LaunchKernel(CUfunction function, unsigned microseconds, unsigned, unsigned, unsigned,
                  unsigned, unsigned, unsigned, CUstream stream, void**, void**) {
  Require(function != nullptr, CUDA_ERROR_INVALID_HANDLE);
  const std::chrono::microseconds length(microseconds);
  if (Graph* graph = CapturingGraph(stream))
    return AddNode(*graph, {.type = CU_GRAPH_NODE_TYPE_KERNEL, .length = length});
  RunKernel(stream, length);
}

void StreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* operations,
                      unsigned) {
  Require(CapturingGraph(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  const std::shared_ptr<StreamQueue> queue = QueueOf(stream);
  for (const CUstreamBatchMemOpParams& each : std::span(&Deref(operations), count)) {
    const bool waits = each.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32;
    Require(waits ? each.waitValue.flags == CU_STREAM_WAIT_VALUE_EQ
                  : each.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 &&
                        each.writeValue.flags == CU_STREAM_WRITE_VALUE_DEFAULT,
            CUDA_ERROR_NOT_SUPPORTED);
    auto* word = static_cast<std::atomic<uint32_t>*>(AsPointer(each.writeValue.address));
    const uint32_t value = each.writeValue.value;
    auto run = [=] {
      if (!waits) *word = value;
      while (waits && *word != value) std::this_thread::sleep_for(std::chrono::microseconds(100));
    };
    queue->size() == 0 && (!waits || *word == value) ? run() : queue->Push(run);
  }
}

// A simulated GPU can reach all of the host's memory anyway.
void MemHostRegister(void* pointer, size_t size, unsigned) {
  CurrentContext();
  Require(pointer != nullptr && size > 0);
}

void MemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned) {
  Deref(address) = AsAddress(pointer);
}

}  // namespace gpuslice::sim::cuda
