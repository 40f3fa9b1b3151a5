#pragma once

#include <string>

#include "protos/agent.pb.h"

namespace gpuslice {

// Returns `status` in Prometheus's text format. Series end with their slice, as nothing is kept.
std::string RenderMetrics(const v1::Status& status);

}  // namespace gpuslice
