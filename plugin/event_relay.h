#pragma once

#include "plugin/node.h"

namespace gpuslice::plugin {

// Records an event of the agent on the pod whose slice it is about, or on the node. The end of a
// slice, and slices that aren't pods', are left to the agent's log.
void RelayEvent(const Node& node, const v1::Event& event);

}  // namespace gpuslice::plugin
