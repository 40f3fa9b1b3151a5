// Streams, and the rules of stream capture.

#include "sim/cuda/process.h"

namespace gpuslice::sim::cuda {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool IsLegacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

CUstream AddStream(const Context& context, bool blocking) {
  const auto stream = NewHandle<CUstream>();
  Self().streams[stream] = {context.handle, blocking};
  return stream;
}

// Not for the legacy stream, which has no state.
Stream& GetStream(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) {
    Context& context = CurrentContext();
    CUstream& own = context.per_thread_streams[std::this_thread::get_id()];
    if (own == nullptr) own = AddStream(context, true);
    stream = own;
  }
  return Lookup(Self().streams, stream, CUDA_ERROR_INVALID_HANDLE);
}

// If any capture `conflicts`, invalidates those that do and ends the call with `result`.
template <typename Predicate>
void FailCaptures(CUresult result, const Predicate& conflicts) {
  bool found = false;
  for (auto& [handle, stream] : Self().streams) {
    if (!stream.capture || !conflicts(stream, *stream.capture)) continue;
    stream.capture->invalidated = true;
    found = true;
  }
  Require(!found, result);
}

// Whether the legacy stream of `context` waits for `stream`.
bool BlocksLegacy(const Stream& stream, const Context& context) {
  return stream.blocking && stream.context == context.handle;
}

// Makes a graph if `graph` is null.
void BeginCapture(CUstream handle, CUgraph graph, CUstreamCaptureMode mode) {
  Require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  Require(!IsLegacy(handle), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Stream& stream = GetStream(handle);
  Require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
  const bool owns_graph = graph == nullptr;
  if (owns_graph) GraphCreate(&graph, 0);
  stream.capture = {graph, owns_graph, mode};
}

}  // namespace

Context& ContextOf(CUstream stream) {
  return IsLegacy(stream) ? CurrentContext() : GetContext(GetStream(stream).context);
}

CUstream Resolved(CUstream stream) {
  if (stream != CU_STREAM_PER_THREAD) return IsLegacy(stream) ? nullptr : stream;
  GetStream(stream);
  return CurrentContext().per_thread_streams.at(std::this_thread::get_id());
}

Graph* CapturingGraph(CUstream stream) {
  if (IsLegacy(stream)) {
    const Context& context = CurrentContext();
    FailCaptures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 [&](const Stream& other, const Capture&) { return BlocksLegacy(other, context); });
    return nullptr;
  }
  const std::optional<Capture>& capture = GetStream(stream).capture;
  if (!capture) return nullptr;
  Require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return &Lookup(Self().graphs, capture->graph);
}

void CheckUnsafeCall() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  FailCaptures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Stream&, const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) {
      return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void CheckNoCapture(const Context& context) {
  FailCaptures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Stream& stream, const Capture&) {
    return stream.context == context.handle;
  });
}

void FinishWork(Context& context) {
  WorkingDevice(context.device);
  context.freed_async.clear();
  ReleaseUnusedPoolMemory();
}

void StreamCreate(CUstream* stream, unsigned flags) {
  const Context& context = CurrentContext();
  Require(stream != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  *stream = AddStream(context, flags != CU_STREAM_NON_BLOCKING);
}

void StreamDestroy(CUstream stream) {
  const std::optional<Capture> capture =
      Lookup(Self().streams, stream, CUDA_ERROR_INVALID_HANDLE).capture;
  Self().streams.erase(stream);
  if (capture && capture->owns_graph) GraphDestroy(capture->graph);
}

void StreamSynchronize(CUstream handle) {
  AwaitKernels(ContextOf(handle).handle, Resolved(handle));
  Context& context = ContextOf(handle);
  if (CapturingGraph(handle) != nullptr) {
    FailCaptures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 [own = &GetStream(handle)](const Stream& stream, const Capture&) {
                   return &stream == own;
                 });
  }
  CheckUnsafeCall();
  FinishWork(context);
}

void StreamGetCtxV1(CUstream stream, CUcontext* context) {
  Deref(context) = ContextOf(stream).handle;
}

void StreamGetCtx(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  StreamGetCtxV1(stream, context);
  if (green != nullptr) *green = nullptr;
}

void StreamGetDevice(CUstream stream, CUdevice* device) {
  Deref(device) = ContextOf(stream).device;
}

void StreamGetFlags(CUstream stream, unsigned* flags) {
  const bool blocking = IsLegacy(stream) || GetStream(stream).blocking;
  Deref(flags) = blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
}

void StreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  const Context& context = ContextOf(handle);
  Deref(status) = CU_STREAM_CAPTURE_STATUS_NONE;
  if (IsLegacy(handle)) {
    for (const auto& [other, stream] : Self().streams) {
      Require(!stream.capture || !BlocksLegacy(stream, context),
              CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
  } else if (const std::optional<Capture>& capture = GetStream(handle).capture) {
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  }
}

void StreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  BeginCapture(stream, nullptr, mode);
}

void StreamBeginCaptureV1(CUstream stream) {
  BeginCapture(stream, nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

// Nodes run in the order in which they were added, which satisfies any dependencies.
void StreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode*,
                               const CUgraphEdgeData*, size_t, CUstreamCaptureMode mode) {
  Require(Self().graphs.contains(graph));
  BeginCapture(stream, graph, mode);
}

void StreamEndCapture(CUstream handle, CUgraph* graph) {
  Require(!IsLegacy(handle), CUDA_ERROR_ILLEGAL_STATE);
  const std::optional<Capture> capture = std::exchange(GetStream(handle).capture, std::nullopt);
  if (!capture) throw Error{CUDA_ERROR_ILLEGAL_STATE};
  const bool wrong_thread = capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                            capture->thread != std::this_thread::get_id();
  const bool failed = wrong_thread || capture->invalidated;
  if (graph != nullptr) *graph = failed ? nullptr : capture->graph;
  if (capture->owns_graph && (failed || graph == nullptr)) GraphDestroy(capture->graph);
  Require(!wrong_thread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  Require(!failed, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void ExchangeCaptureMode(CUstreamCaptureMode* mode) {
  Require(Deref(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, thread_mode);
}

}  // namespace gpuslice::sim::cuda
