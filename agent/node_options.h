#pragma once

#include <utility>

#include "agent/card.h"
#include "agent/health.h"
#include "agent/placement.h"
#include "common/files.h"

namespace gpuslice {

struct NodeOptions {
  fs::path state_dir;
  CardOptions cards;
  HealthOptions health;
  Placement placement = Placement::kBinpack;
  std::chrono::milliseconds keeper_patience{10'000};
  bool kill_over_limit = true;
  bool kill_without_slice = false;
  std::pair<unsigned, unsigned> imex_channels = {0, ~0U};  // The first and last to give out.
};

}  // namespace gpuslice
