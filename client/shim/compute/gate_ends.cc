// Tells the agent of work that has ended, where no mark shows it.

#include <vector>

#include "client/shim/compute/gate.h"
#include "client/shim/memory/pushed_context.h"

namespace gpuslice::shim {

void Gate::RetractEnd(CUstream stream) {
  const std::optional<Known> known = Find(KeyOf(stream));
  if (!known) return;
  wire::ComputePage::Stream& marks = page_.streams[known->lane];
  uint32_t last = marks.queued;
  if (marks.ended.compare_exchange_strong(last, 0)) link_.RingIfListening();
}

std::optional<uint32_t> Gate::MarkThatSeemsToRun(size_t lane) const {
  const uint32_t mark = page_.streams[lane].reached;
  const bool runs = wire::PhaseOf(mark) == wire::Phase::kRunning;
  return runs && mark != page_.streams[lane].ended ? std::optional(mark) : std::nullopt;
}

void Gate::Report(size_t lane, uint32_t mark, CUresult query) {
  if (query == CUDA_ERROR_NOT_READY) return;
  page_.streams[lane].ended = mark;
  NoteFailure(query);
}

// This covers streams that have been destroyed, too.
void Gate::ReportEndsByEvents(EndEvents& events) {
  for (size_t lane = 0; lane < page_.streams_used; ++lane) {
    const std::optional<uint32_t> mark = MarkThatSeemsToRun(lane);
    if (!mark) continue;
    if (const std::optional<CUresult> query = events.Query(lane, *mark))
      Report(lane, *mark, *query);
  }
}

// Such work has no event yet, since more may follow the same gate.
void Gate::ReportEndsOfLastWork(CUcontext view) {
  // Whoever has it may be waiting for room in a stream.
  if (!ending_mutex_.try_lock()) return;
  const Lock ending(ending_mutex_, std::adopt_lock);
  Lock lock(mutex_);
  const std::vector<std::pair<Key, Known>> streams(streams_.begin(), streams_.end());
  lock.unlock();
  for (const auto& [key, known] : streams) {
    const uint32_t last = page_.streams[known.lane].queued;
    if (known.view != view || MarkThatSeemsToRun(known.lane) != last ||
        Clock::now() - lanes_[known.lane].gated_at.load() <= kGateLifetime) {
      continue;
    }
    // Only its own thread can name a per-thread stream, and a green context's may have gone with
    // it.
    const CUstream stream = std::get<CUstream>(key);
    const bool can_ask = stream != CU_STREAM_PER_THREAD && known.context == view;
    Report(known.lane, last, can_ask ? driver_.cuStreamQuery(stream) : CUDA_SUCCESS);
  }
}

void Gate::ReportEnds() {
  std::vector<std::pair<CUcontext, EndEvents*>> views;
  {
    const Lock lock(mutex_);
    for (const auto& [context, view] : views_) views.emplace_back(context, view.events.get());
  }
  for (const auto& [context, events] : views) {
    const PushedContext pushed(driver_, context);
    if (!pushed) continue;
    ReportEndsByEvents(*events);
    ReportEndsOfLastWork(context);
  }
}

}  // namespace gpuslice::shim
