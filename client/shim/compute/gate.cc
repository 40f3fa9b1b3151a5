#include "client/shim/compute/gate.h"

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <vector>

#include "client/shim/compute/fail_open.h"
#include "client/shim/memory/pushed_context.h"
#include "client/shim/support/slice_dir.h"

namespace gpuslice::shim {
namespace {

using wire::ComputePage;
using wire::MarkOf;
using wire::Phase;

// After one of these, a context does no more work.
constexpr std::array kStickyErrors = {CUDA_ERROR_ASSERT,
                                      CUDA_ERROR_CONTAINED,
                                      CUDA_ERROR_ECC_UNCORRECTABLE,
                                      CUDA_ERROR_EXTERNAL_DEVICE,
                                      CUDA_ERROR_HARDWARE_STACK_ERROR,
                                      CUDA_ERROR_ILLEGAL_ADDRESS,
                                      CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                      CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                      CUDA_ERROR_INVALID_PC,
                                      CUDA_ERROR_LAUNCH_FAILED,
                                      CUDA_ERROR_LAUNCH_TIMEOUT,
                                      CUDA_ERROR_MISALIGNED_ADDRESS,
                                      CUDA_ERROR_MPS_CLIENT_TERMINATED,
                                      CUDA_ERROR_TENSOR_MEMORY_LEAK};

CUstreamBatchMemOpParams WriteMark(CUdeviceptr address, uint32_t mark) {
  return {.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                         .address = address,
                         .value = mark,
                         .flags = CU_STREAM_WRITE_VALUE_DEFAULT}};
}

CUstreamBatchMemOpParams WaitForZero(CUdeviceptr address) {
  return {.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                        .address = address,
                        .value = 0,
                        .flags = CU_STREAM_WAIT_VALUE_EQ}};
}

}  // namespace

Gate::Gate(const Driver& driver, const ComputeLink& link, const Captures& captures)
    : driver_(driver), link_(link), captures_(captures), page_(link.page()) {
  stride_ = &page_.stride;
}

// Registering may wait for running kernels, so it is done while the context has none.
void Gate::AddContext(CUcontext context, size_t gpu) {
  const RelaxedCapture relaxed(driver_);
  const PushedContext pushed(driver_, context);
  if (!pushed) return;
  View view{.gpu = gpu, .mapping = link_.Map()};
  const bool registered =
      view.mapping != nullptr && driver_.cuCtxGetDevice(&view.device) == CUDA_SUCCESS &&
      driver_.cuMemHostRegister_v2(view.mapping, ComputeLink::MappedSize(),
                                   CU_MEMHOSTREGISTER_DEVICEMAP) == CUDA_SUCCESS &&
      driver_.cuMemHostGetDevicePointer_v2(&view.address, view.mapping, 0) == CUDA_SUCCESS;
  if (!registered) {
    Warn("cannot show the GPU its gate, so this context's work won't take turns");
    return;
  }
  view.events = std::make_unique<EndEvents>(driver_, context, page_);
  const Lock lock(mutex_);
  views_.insert_or_assign(context, std::move(view));
  PublishGpus();
}

void Gate::EndLanesOf(CUcontext view) {
  std::erase_if(streams_, [&](const auto& entry) {
    if (entry.second.view != view) return false;
    ComputePage::Stream& marks = page_.streams[entry.second.lane];
    marks.reached = marks.queued = wire::WithoutWork(marks.queued);
    return true;
  });
}

void Gate::RemoveContext(CUcontext context) {
  const Lock lock(mutex_);
  const auto ended = views_.extract(context);
  if (ended.empty()) return;
  EndLanesOf(context);
  ComputeLink::Unmap(ended.mapped().mapping);
  PublishGpus();
}

void Gate::NoteFailure(CUresult result) {
  if (std::ranges::count(kStickyErrors, result) == 0) return;
  CUcontext context = nullptr;
  driver_.cuCtxGetCurrent(&context);
  const Lock lock(mutex_);
  EndLanesOf(context);
}

void Gate::PublishGpus() {
  uint32_t gpus = 0;
  for (const auto& [context, view] : views_) gpus |= 1U << view.gpu;
  page_.gpus = gpus;
  link_.Ring();
}

Gate::Key Gate::KeyOf(CUstream stream) const {
  if (stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) return {stream, nullptr, {}};
  CUcontext context = nullptr;
  driver_.cuCtxGetCurrent(&context);
  return {stream, context,
          stream == CU_STREAM_LEGACY ? std::thread::id() : std::this_thread::get_id()};
}

std::optional<Gate::Known> Gate::Find(const Key& key) {
  const Lock lock(mutex_);
  const auto at = streams_.find(key);
  return at != streams_.end() ? std::optional(at->second) : std::nullopt;
}

size_t Gate::FreeLane() {
  std::bitset<ComputePage::kStreams> taken;
  for (const auto& [key, known] : streams_) taken.set(known.lane);
  auto drained = [&](size_t lane) {
    return page_.streams[lane].reached == page_.streams[lane].queued;
  };
  for (const bool evict : {false, true}) {
    for (size_t lane = 0; lane < taken.size(); ++lane) {
      if ((taken[lane] && !evict) || !drained(lane)) continue;
      std::erase_if(streams_, [&](const auto& entry) { return entry.second.lane == lane; });
      return lane;
    }
  }
  return taken.size() - 1;  // Streams that share it still wait at the gate.
}

std::optional<Gate::Known> Gate::Add(const Key& key) {
  const RelaxedCapture relaxed(driver_);
  const CUstream stream = std::get<CUstream>(key);
  CUcontext context = nullptr;
  if (driver_.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) return std::nullopt;
  const PushedContext pushed(driver_, context);
  if (!pushed) return std::nullopt;
  CUdevice device = 0;
  const CUresult found = driver_.cuCtxGetDevice(&device);
  unsigned flags = 0;
  driver_.cuStreamGetFlags(stream, &flags);
  Kind kind = (flags & CU_STREAM_NON_BLOCKING) != 0 ? Kind::kNonBlocking : Kind::kBlocking;
  if (stream == CU_STREAM_LEGACY) kind = Kind::kLegacy;

  const Lock lock(mutex_);
  auto view = views_.find(context);
  if (view == views_.end())
    view = std::ranges::find(views_, device, [](const auto& entry) { return entry.second.device; });
  fails_open_ = fails_open_ || OpenIfAbandoned(page_);
  if (found != CUDA_SUCCESS || view == views_.end() || !fails_open_) return std::nullopt;
  const Known known{FreeLane(),           view->second.gpu,         kind, context, view->first,
                    view->second.address, view->second.events.get()};
  page_.streams[known.lane].gpu = known.gpu;
  page_.streams_used = std::max<uint32_t>(page_.streams_used, known.lane + 1);
  return streams_.emplace(key, known).first->second;
}

bool Gate::IsCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return captures_.any() && (driver_.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
                             status != CU_STREAM_CAPTURE_STATUS_NONE);
}

bool Gate::Queue(CUstream stream, const Known& known, uint32_t operations, bool gate) {
  const CUdeviceptr reached = known.page + offsetof(ComputePage, streams) +
                              known.lane * sizeof(ComputePage::Stream) +
                              offsetof(ComputePage::Stream, reached);
  const uint32_t last = MarkOf(operations, gate ? Phase::kRunning : Phase::kIdle);
  std::array batch = {WriteMark(reached, MarkOf(operations, Phase::kAtGate)),
                      WaitForZero(known.page + offsetof(ComputePage, closed)),
                      WriteMark(reached, last)};
  ComputePage::Stream& marks = page_.streams[known.lane];
  const uint32_t before = marks.queued;
  if (wire::PhaseOf(before) == Phase::kRunning) known.events->Record(stream, known.lane, before);
  marks.queued = last;
  // That may have been a guess, and now the event will tell.
  if (marks.ended == before) marks.ended = 0;
  // Also for the mark that ends work: the agent may have taken that work for finished.
  link_.RingIfListening();
  const unsigned count = gate ? batch.size() : 1;
  const CUresult result =
      driver_.cuStreamBatchMemOp_v2(stream, count, &batch[batch.size() - count], 0);
  if (result == CUDA_SUCCESS) return true;
  marks.queued = before;
  NoteFailure(result);
  // After any other error, the program's own call fails too.
  const bool ours = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
  if (ours && !warned_.exchange(true))
    Warn(std::string("cannot queue a gate, so work won't take turns: ") +
         driver_.ErrorName(result));
  return false;
}

// Otherwise a question about that work would also cover this, which may be kept at its gate.
void Gate::EndWorkThatPrecedes(const Known& known) {
  std::atomic<Kind>& last = last_kinds_[known.gpu];
  if (known.kind == Kind::kNonBlocking || last == known.kind) return;
  last = known.kind;
  EndWorkOf(known.kind == Kind::kLegacy ? Kind::kBlocking : Kind::kLegacy);
}

void Gate::BeforeWork(CUstream stream, bool long_running) {
  if (IsCapturing(stream)) return;
  const Key key = KeyOf(stream);
  std::optional<Known> known = Find(key);
  if (!known && !(known = Add(key))) return;
  EndWorkThatPrecedes(*known);
  Lane& lane = lanes_[known->lane];
  const Lock lock(lane.mutex);
  const Clock::time_point now = Clock::now();
  if (long_running || lane.since_gate == 0 || lane.since_gate >= page_.stride ||
      now - lane.gated_at.load() > kGateLifetime) {
    if (!Queue(stream, *known, lane.operations, /*gate=*/true)) return;
    lane.since_gate = 0;
    lane.gated_at = long_running ? Clock::time_point() : now;
  }
  ++lane.since_gate;
  ++lane.operations;
}

void Gate::EndWork(CUstream stream, const Known& known) {
  Lane& lane = lanes_[known.lane];
  // Whoever has it is adding work, and may be waiting for room in the stream.
  if (!lane.mutex.try_lock()) return;
  const Lock lock(lane.mutex, std::adopt_lock);
  if (lane.since_gate > 0 && !IsCapturing(stream) &&
      Queue(stream, known, lane.operations, /*gate=*/false))
    lane.since_gate = 0;
}

void Gate::EndWork(CUstream stream) {
  if (const std::optional<Known> known = Find(KeyOf(stream))) EndWork(stream, *known);
}

void Gate::EndWorkOf(std::optional<Kind> kind) {
  CUcontext current = nullptr;
  driver_.cuCtxGetCurrent(&current);
  const Lock lock(ending_mutex_);
  std::vector<std::pair<CUstream, Known>> own;
  {
    const Lock listing(mutex_);
    for (const auto& [key, known] : streams_) {
      const auto& [stream, context, thread] = key;
      if (known.context == current && known.kind == kind.value_or(known.kind) &&
          (stream != CU_STREAM_PER_THREAD || thread == std::this_thread::get_id()))
        own.emplace_back(stream, known);
    }
  }
  for (const auto& [stream, known] : own) EndWork(stream, known);
}

void Gate::Forget(CUstream stream) {
  const Key key{stream, nullptr, {}};
  const std::optional<Known> known = Find(key);
  if (!known) return;
  EndWork(stream, *known);
  const Lock ending(ending_mutex_);
  const Lock lock(mutex_);
  streams_.erase(key);
  // If no mark could follow its last work, nobody can ask about that any more.
  page_.streams[known->lane].ended = page_.streams[known->lane].queued.load();
}

}  // namespace gpuslice::shim
