#include "client/shim/compute/end_events.h"

#include <algorithm>

#include "client/shim/memory/captures.h"
#include "client/shim/memory/pushed_context.h"

namespace gpuslice::shim {

EndEvents::Ends EndEvents::Take(size_t lane) {
  Ends taken;
  {
    const Lock lock(mutex_);
    Ends& ends = lanes_[lane];
    if (!ends.empty() && wire::IsPast(page_.streams[lane].reached, ends.front().mark)) {
      taken.splice(taken.end(), ends, ends.begin());
      return taken;
    }
  }
  const RelaxedCapture relaxed(driver_);
  const PushedContext pushed(driver_, context_);
  CUevent event = nullptr;
  if (pushed && driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS)
    taken.push_back({.event = event});
  return taken;
}

// Recording waits while another thread waits for room in the stream, so it is done with no lock.
void EndEvents::Record(CUstream stream, size_t lane, uint32_t mark) {
  Ends taken = Take(lane);
  if (taken.empty()) return;
  const bool recorded = driver_.cuEventRecord(taken.front().event, stream) == CUDA_SUCCESS;
  taken.front().mark = recorded ? mark : wire::WithoutWork(mark);
  const Lock lock(mutex_);
  lanes_[lane].splice(lanes_[lane].end(), taken);
}

std::optional<CUresult> EndEvents::Query(size_t lane, uint32_t mark) {
  Lock lock(mutex_);
  const auto found = std::ranges::find(lanes_[lane], mark, &End::mark);
  if (found == lanes_[lane].end()) return std::nullopt;
  const CUevent event = found->event;
  lock.unlock();
  return driver_.cuEventQuery(event);
}

}  // namespace gpuslice::shim
