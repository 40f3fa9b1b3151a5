#pragma once

// How the plugin saves what it has applied and relayed.

#include <nlohmann/json.hpp>

#include "plugin/slices/event_relay.h"
#include "plugin/slices/resizer.h"

namespace gpuslice::plugin {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AppliedSizes, target, ceiling)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EventTotals, kills, faults)

}  // namespace gpuslice::plugin
