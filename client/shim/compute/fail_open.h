#pragma once

#include "protocol/compute_page.h"

namespace gpuslice::shim {

// Starts a thread that opens the gate if the agent has died or stopped with it closed. That thread
// takes no lock and calls no driver, either of which could be waiting for the gate. Returns whether
// it could. `page` must stay for ever.
bool OpenIfAbandoned(wire::ComputePage& page);

}  // namespace gpuslice::shim
