#pragma once

#include <functional>
#include <memory>
#include <string>

#include "agent/compute/scheduler.h"
#include "agent/hardware/host.h"
#include "agent/memory/recorder.h"
#include "agent/slice/group.h"
#include "agent/telemetry/events.h"

namespace gpuslice {

// What every part of a slice may use. All of it is constant or thread-safe.
struct SliceContext {
  void Publish(const char* reason, std::string message, bool warning) const {
    events.Publish({id, reason, std::move(message), warning});
  }

  std::string id;
  const Host& host;
  Events& events;
  std::shared_ptr<Group> group;
  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  std::shared_ptr<ComputeScheduler::Seat> seat =
      std::make_shared<ComputeScheduler>(false)->AddSlice({});
  std::function<absl::StatusOr<UniqueFd>()> open_mps;  // Set if the slice is concurrent.
};

}  // namespace gpuslice
