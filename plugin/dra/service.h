#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "plugin/dra/claim_preparer.h"

namespace gpuslice::plugin {

// The DRA service on a socket in the kubelet's plugins_registry/, where each run of the kubelet
// finds it.
class DraService {
 public:
  struct Backend {
    std::string domain;
    std::string node_name;
    ClaimPreparer& preparer;
    std::function<void(absl::Duration)> on_prepared;  // With its time, less any wait for memory.
  };

  static absl::StatusOr<std::unique_ptr<DraService>> Open(const fs::path& registry_dir,
                                                          const Backend& backend);

  // Stops serving and removes the socket.
  virtual ~DraService() = default;

  virtual bool registered() const = 0;
};

}  // namespace gpuslice::plugin
