#pragma once

#include <array>
#include <list>
#include <optional>

#include "client/shim/support/brief_mutex.h"
#include "gpu/driver.h"
#include "protocol/compute_page.h"

namespace gpuslice::shim {

// The events that follow each gate's work in one context. Unlike a mark, an event without timing
// takes no place in the GPU's queues, so it is done as soon as that work is. They are reused, and
// end with the context. Thread-safe.
class EndEvents {
 public:
  EndEvents(const Driver& driver, CUcontext context, const wire::ComputePage& page)
      : driver_(driver), context_(context), page_(page) {}

  // Call it once `stream` has all the work that follows `mark`.
  void Record(CUstream stream, size_t lane, uint32_t mark);
  // Returns what cuEventQuery says of that work, if it has an event.
  std::optional<CUresult> Query(size_t lane, uint32_t mark);

 private:
  struct End {
    CUevent event;
    uint32_t mark;
  };
  using Ends = std::list<End>;  // The oldest is first.

  // Returns one that is free, or none.
  Ends Take(size_t lane);

  const Driver& driver_;
  const CUcontext context_;
  const wire::ComputePage& page_;
  BriefMutex mutex_;
  std::array<Ends, wire::ComputePage::kStreams> lanes_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
