// Events without timing, and the questions whether work has ended.

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

Event& GetEvent(CUevent event) {
  for (auto& [handle, context] : Self().contexts) {
    if (const auto found = context.events.find(event); found != context.events.end())
      return found->second;
  }
  throw Error{CUDA_ERROR_INVALID_HANDLE};
}

Event EndOf(CUstream stream) {
  Require(CapturingGraph(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  const std::shared_ptr<StreamQueue> queue = QueueOf(stream);
  return {queue, queue->pushed()};
}

void RequireDone(const Event& event) {
  CheckUnsafeCall();
  Require(event.queue == nullptr || event.queue->done() >= event.position, CUDA_ERROR_NOT_READY);
}

}  // namespace

void EventCreate(CUevent* event, unsigned flags) {
  Require(flags == CU_EVENT_DISABLE_TIMING, CUDA_ERROR_NOT_SUPPORTED);
  Context& context = CurrentContext();
  context.events.try_emplace(Deref(event) = NewHandle<CUevent>());
}

void EventRecord(CUevent event, CUstream stream) {
  Lookup(ContextOf(stream).events, event, CUDA_ERROR_INVALID_HANDLE) = EndOf(stream);
}

void EventQuery(CUevent event) { RequireDone(GetEvent(event)); }

void StreamQuery(CUstream stream) { RequireDone(EndOf(stream)); }

}  // namespace gpuslice::sim::cuda
