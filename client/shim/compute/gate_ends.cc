// Tells the agent of work that has ended, where no mark shows it.

#include <vector>

#include "client/shim/compute/gate.h"

namespace gpuslice::shim {

void Gate::Report(size_t lane, uint32_t mark, CUresult query) {
  if (query == CUDA_ERROR_NOT_READY) return;
  page_.streams[lane].ended = mark;
  NoteFailure(query);
}

// Its event isn't recorded yet, since more work may follow the same gate.
void Gate::ReportEndOfLastWork(const Key& key, const Known& known, uint32_t mark) {
  // Whoever has one of these may be waiting for room in a stream.
  if (!ending_mutex_.try_lock()) return;
  const Lock ending(ending_mutex_, std::adopt_lock);
  Lane& lane = lanes_[known.lane];
  if (!lane.mutex.try_lock()) return;
  const Lock lock(lane.mutex, std::adopt_lock);
  if (page_.streams[known.lane].queued != mark || Clock::now() - lane.gated_at <= kGateLifetime ||
      !Find(key)) {
    return;
  }
  // Only its own thread can name a per-thread stream, and a green context's may have gone with it.
  const CUstream stream = std::get<CUstream>(key);
  const bool can_ask = stream != CU_STREAM_PER_THREAD && known.context == known.view;
  Report(known.lane, mark, can_ask ? driver_.cuStreamQuery(stream) : CUDA_SUCCESS);
}

void Gate::ReportEnd(const Key& key, const Known& known) {
  const uint32_t mark = page_.streams[known.lane].reached;
  if (wire::PhaseOf(mark) != wire::Phase::kRunning || mark == page_.streams[known.lane].ended ||
      driver_.cuCtxPushCurrent_v2(known.view) != CUDA_SUCCESS) {
    return;
  }
  const std::optional<CUresult> query = known.events->Query(known.lane, mark);
  query ? Report(known.lane, mark, *query) : ReportEndOfLastWork(key, known, mark);
  CUcontext popped = nullptr;
  driver_.cuCtxPopCurrent_v2(&popped);
}

void Gate::ReportEnds() {
  Lock lock(mutex_);
  const std::vector<std::pair<Key, Known>> streams(streams_.begin(), streams_.end());
  lock.unlock();
  for (const auto& [key, known] : streams) ReportEnd(key, known);
}

}  // namespace gpuslice::shim
