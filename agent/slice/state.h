#pragma once

#include "agent/slice/budget.h"
#include "agent/slice/enforcer.h"
#include "agent/slice/process_table.h"
#include "agent/slice/reclaimer.h"
#include "agent/slice/request_limits.h"

namespace gpuslice {

struct SliceConfig {
  SliceSize size;
  bool arena = true;  // Whether its processes serve cuMemAlloc from chunks.
  bool kill_over_limit = true;
  Budget::Save save;
};

// The parts of a slice. The lock of their Slice guards them all.
struct SliceState {
  SliceState(const SliceContext& slice_context, SliceConfig config, Budget::Shares shares)
      : context(slice_context),
        arena(config.arena),
        budget(context, config.size, std::move(shares), std::move(config.save)),
        processes(context, budget),
        publisher(budget, processes),
        reclaimer(context.host, budget, processes, publisher),
        enforcer(context, budget, processes, reclaimer, config.kill_over_limit),
        limits(context) {}

  const SliceContext& context;
  const bool arena;
  Budget budget;
  ProcessTable processes;
  UsagePublisher publisher;
  Reclaimer reclaimer;
  Enforcer enforcer;
  RequestLimits limits;
  int64_t out_of_memory_answers = 0;
  bool closed = false;  // No process may join.
};

}  // namespace gpuslice
