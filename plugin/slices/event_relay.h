#pragma once

#include <map>
#include <string>

#include "plugin/slices/context.h"

// Turns what the agent reports into Events.
namespace gpuslice::plugin {

struct SliceOwner {
  std::string pod_uid;
  std::string container;
};
using FindOwner = std::function<std::optional<SliceOwner>(const std::string& slice_id)>;

// Records an event of the agent on the pod whose slice it is about, or on the node. The end of a
// slice, and slices that aren't pods', are left to the agent's log. `find_owner` is for when the
// agent no longer answers.
void RelayEvent(const Context& context, const v1::Event& event, const FindOwner& find_owner);

// Whether the event may change what is free.
bool ChangesFreeMemory(const v1::Event& event);

// What the agent's status shows of its past events.
struct EventTotals {
  std::map<std::string, int64_t> kills;       // By slice id or GPU UUID.
  std::map<std::string, std::string> faults;  // By GPU UUID.

  bool operator==(const EventTotals&) const = default;
};

EventTotals ReadEventTotals(const v1::Status& status);

// Records what has happened since `before`, for a time in which nobody heard the agent's events.
void RelayMissedEvents(const Context& context, const EventTotals& before, const v1::Status& status);

// `remade` says whether the container can have another.
Event SliceLost(const Pod& pod, std::string container, const absl::Status& remade = {});

}  // namespace gpuslice::plugin
