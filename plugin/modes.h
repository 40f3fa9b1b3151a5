#pragma once

#include "plugin/kube/api_server.h"
#include "plugin/options.h"

// The things that the plugin can be. Each runs until a stop signal.
namespace gpuslice::plugin {

// With no `api`, it serves a standalone kubelet.
absl::Status RunDevicePlugin(const Options& options, ApiServer* api);
absl::Status RunDraDriver(const Options& options, ApiServer& api);
absl::Status RunTemplateKeeper(const Options& options, ApiServer& api);

}  // namespace gpuslice::plugin
