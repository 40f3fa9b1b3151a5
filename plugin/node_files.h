#pragma once

#include <memory>

#include "common/worker.h"
#include "control/promise_file.h"
#include "plugin/container/cdi.h"
#include "plugin/container/shim_store.h"
#include "plugin/options.h"

namespace gpuslice::plugin {

// What the plugin keeps on the node in either mode.
class NodeFiles {
 public:
  // Also starts a thread that keeps the shim installed.
  static absl::StatusOr<std::unique_ptr<NodeFiles>> Open(const Options& options);

  const CdiSpecs specs;
  const ShimStore shims;
  const PromiseFile promises;

 private:
  NodeFiles(const Options& options, ShimStore store, const std::string& boot_id);

  const Worker installing_;
};

}  // namespace gpuslice::plugin
