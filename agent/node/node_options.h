#pragma once

#include <chrono>

#include "agent/hardware/health.h"
#include "agent/memory/card.h"
#include "agent/placement/fabric.h"
#include "agent/placement/placement.h"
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
  bool fair_compute = true;
  ImexOptions imex;
};

}  // namespace gpuslice
