#pragma once

#include <memory>

#include "agent/node/gpu_set.h"
#include "agent/node/node_options.h"
#include "agent/node/placer.h"
#include "agent/node/promise_guard.h"
#include "agent/node/slice_table.h"
#include "agent/state/store.h"
#include "agent/telemetry/timings.h"
#include "base/layout.h"

namespace gpuslice {

// What making and ending slices works on. Each part is constant, or has a lock of its own.
struct NodeParts {
  NodeParts(NodeOptions node_options, const Hardware& hardware, const Host& node_host,
            Events& node_events, std::unique_ptr<StateStore> opened_store)
      : options(std::move(node_options)),
        host(node_host),
        events(node_events),
        store(std::move(opened_store)),
        gpus(hardware, options.health, host, store->ledger()),
        promises(options.state_dir, gpus, store->ledger()),
        placer(gpus, slices, store->ledger(), host, options.placement) {}

  fs::path DirectoryOf(const std::string& slice_id) const {
    return options.state_dir / layout::kSlicesDir / slice_id;
  }

  const NodeOptions options;
  const Host& host;
  Events& events;
  const std::unique_ptr<StateStore> store;
  const std::shared_ptr<ComputeScheduler> compute =
      std::make_shared<ComputeScheduler>(options.fair_compute);
  Timings timings;
  GpuSet gpus;
  PromiseGuard promises;
  SliceTable slices;
  Placer placer;
};

}  // namespace gpuslice
